"""MegEngine's functions, tensor methods, OpDefs and modules, written in today's ops. Importing this registers them."""

from tracedmodule.compat.megengine.adapters import losses, methods, modules, opdefs, qat, vision  # noqa: F401
