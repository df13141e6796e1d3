"""The front end that traces NumPy code."""
