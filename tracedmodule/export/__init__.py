"""A traced module in another framework's form: `to_onnx` and `to_torch`."""
