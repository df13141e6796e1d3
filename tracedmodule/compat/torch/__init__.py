"""Torch's files, read without torch. `tm.load` opens TorchScript and .pt2 archives."""
