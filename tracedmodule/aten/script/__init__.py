"""The evaluator of TorchScript's code. The code is data: it is parsed, and only the statements and ops here can run."""
