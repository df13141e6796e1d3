"""MegEngine's pickles, read without MegEngine. `tm.load` opens its traced modules, and `load_weights` all else."""

from tracedmodule.compat.megengine.weights import load_weights

__all__ = ["load_weights"]
