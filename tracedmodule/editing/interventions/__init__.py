"""`intervene` and `edit`."""
