"""TorchScript archives: reading one, and building a method's graphs from its code when it is called."""
