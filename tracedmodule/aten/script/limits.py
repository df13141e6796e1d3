"""The limits on TorchScript's code, and on the work of evaluating one call of it."""

MAX_CODE = 64 * 2**20  # bytes in all of an archive's code
MAX_CODE_FILE = 8 * 2**20  # bytes in one file of it; parsing takes a hundred times that in memory
MAX_CALL_DEPTH = 64
MAX_STEPS = 1_000_000  # statements that run, and items of containers that are made or gone through
MAX_OPS = 100_000  # that are recorded for one graph, those of discarded attempts included
MAX_PASSES = 10_000_000  # of a loop whose length is written in the code
