import numpy as np

import tracedmodule as tm
from tests.models import Block, X


def test_a_graph_reads_like_its_source():
    assert str(tm.trace_module(Block(1), X).graph).splitlines() == [
        "Block.forward(self, x: float32[?, ?]):",
        "    %2: size: int = size(x, axis=0)",
        "    %3: project: Linear = self.project",
        "    %4: project_out: float32[?, 6] = project(x)",
        "    %5: tanh_out: float32[?, 6] = tanh(project_out)",
        "    %6: scale: float32[6] = self.scale",
        "    %7: multiply_out: float32[?, 6] = tanh_out * scale",
        "    %8: divide_out: float32[?, ?] = x / size",
        "    %9: add_out: float32[?, 6] = multiply_out + divide_out",
        "    return add_out",
    ]


def test_names_from_a_file_are_escaped():
    traced = tm.trace_module(np.tanh, X)
    traced.graph.outputs[0].name = "red\x1b[31m\nline"
    assert "red\\x1b[31m\\nline: float32[?, ?] = tanh(" in str(traced.graph)
