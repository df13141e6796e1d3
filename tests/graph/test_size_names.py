import io
import json
import subprocess
import sys

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule import viewer

X = np.ones((4, 6), "float32")


def model(x, batch):
    assert len(batch["mask"]) == len(x) and batch["mask"].shape[1] == 6
    return {"half": x[::2] @ np.ones((6, 3), "float32"), "found": np.nonzero(x)[0], "mask": batch["mask"] * 2}


TEXT = "forward(x: float32[x_0, x_1], batch: {'mask': float32[x_0, 6]})"
INPUTS, OUTPUTS = [["x_0", "x_1"], ["x_0", 6]], [["(x_0 + 1) // 2", 3], [None], ["x_0", 6]]


@pytest.fixture(scope="module")
def traced():
    return tm.trace_module(model, X, {"mask": X.copy()})


def test_inspect_names_the_sizes_beside_the_plain_shapes(traced, tmp_path):
    tm.save(traced, tmp_path / "model.tm")
    [signature] = json.loads(json.dumps(tm.inspect(tmp_path / "model.tm")))["signatures"]
    assert signature["sizes"]["inputs"] == INPUTS
    assert signature["sizes"]["outputs"] == OUTPUTS
    assert signature["inputs"][0]["shape"] == [None, None]
    assert signature["sizes"]["text"].startswith(TEXT)


def test_the_viewer_has_the_same_names(traced):
    assert "float32[x_0, 6]" in viewer.page_html(traced)


def test_onnx_has_the_same_names(traced):
    onnx, stream = pytest.importorskip("onnx"), io.BytesIO()
    tm.to_onnx(traced, stream)
    graph = onnx.load_from_string(stream.getvalue()).graph

    def shapes(ports):
        return [[dim.dim_param or dim.dim_value or None for dim in port.type.tensor_type.shape.dim] for port in ports]

    assert (shapes(graph.input), shapes(graph.output)) == (INPUTS, OUTPUTS)


def test_loading_and_running_do_not_import_the_analysis(tmp_path):
    tm.save(tm.trace_module(lambda x: x / len(x), X), tmp_path / "model.tm")
    code = (
        "import sys, numpy, tracedmodule as tm; tm.load(sys.argv[1])(numpy.ones((2, 2), 'float32'));"
        "assert 'tracedmodule.ops.dimension_facts' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.tm"], check=True)
