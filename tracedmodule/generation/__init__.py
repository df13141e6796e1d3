"""Tracing a generator, decoding, and preprocessing."""
