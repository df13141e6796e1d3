"""Tracing the generation of a transformers model. Only this part of `generation` imports torch."""
