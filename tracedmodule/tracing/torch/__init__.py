"""The front end that traces torch code. docs/architecture.md has a map of it."""
