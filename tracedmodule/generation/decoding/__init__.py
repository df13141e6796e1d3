"""Choosing tokens from logits, as transformers does. It needs only NumPy, and knows nothing of graphs or caches."""
