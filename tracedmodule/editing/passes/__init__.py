"""`optimize`, and the passes that it runs."""
