"""Torch's files, read without torch. `tm.load` opens TorchScript and .pt2 archives, and `load_weights` checkpoints."""

from tracedmodule.compat.torch.checkpoints import load_weights

__all__ = ["load_weights"]
