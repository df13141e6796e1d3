"""Special functions that follow from our ops."""
