"""Whole new processes, from start to exit."""

import compileall
import functools
import subprocess
import sys
from collections.abc import Callable, Iterator

from benchmarks.measure import Row, faster, interleaved, within
from benchmarks.models import PRETRAINED, RESNET

_FIRST_RESULT = """
import sys, numpy as np
path, arrays = sys.argv[1], dict(np.load(sys.argv[2]))
answer, inputs = arrays.pop("answer"), list(arrays.values())
{}
assert np.abs(result - answer).max() <= 1e-4 * max(1, np.abs(answer).max())
"""
_WAYS = {
    "tm": "import tracedmodule as tm; result = tm.load(path)(*inputs)",
    "pt2": "import torch; torch.set_grad_enabled(False)\n"
    "result = torch.export.load(path).module()(*map(torch.from_numpy, inputs)).numpy()",
    "onnx": "import onnxruntime; session = onnxruntime.InferenceSession(path)\n"
    "(result,) = session.run(None, dict(zip([port.name for port in session.get_inputs()], inputs)))",
}


def process(code: str, *args: object) -> Callable[[], object]:
    compileall.compile_dir("tracedmodule", quiet=1)  # as pip has done for the peers
    command = [sys.executable, "-W", "ignore", "-c", code, *map(str, args)]
    return functools.partial(subprocess.run, command, check=True, capture_output=True)


def first_result() -> Iterator[Row]:
    for subject in PRETRAINED:
        runs = [process(_FIRST_RESULT.format(c), subject.path(s), subject.path("npz")) for s, c in _WAYS.items()]
        ours, onnx = interleaved(runs[0], runs[2])
        (exported,) = interleaved(runs[1], rounds=2, warm=False)  # slow, and far from its target
        yield faster(f"New process to first result, against torch.export: {subject.name}", ours, exported, 6)
        yield within(f"New process to first result, against ONNX Runtime: {subject.name}", ours, onnx, 1.1)


def torchscript() -> Iterator[Row]:
    by_torch = (
        "import torch; torch.set_grad_enabled(False)\n"
        "result = torch.jit.load(path)(*map(torch.from_numpy, inputs)).numpy()"
    )
    runs = [process(_FIRST_RESULT.format(c), RESNET.path("pt"), RESNET.path("npz")) for c in (_WAYS["tm"], by_torch)]
    ours, theirs = interleaved(*runs, rounds=5)
    yield faster(f"New process to first result from TorchScript, against torch.jit: {RESNET.name}", ours, theirs, 4)


def imports() -> Iterator[Row]:
    codes = "import tracedmodule", "from tracedmodule import load", "import numpy"
    bare, loader, numpy = interleaved(*map(process, codes), rounds=15)
    yield within("`import tracedmodule`, against `import numpy`", bare, numpy, 1.5)
    yield within("The same with all that loading and running need, NumPy included", loader, numpy, None)
