"""States to tables, the container, the loader and pickle support."""
