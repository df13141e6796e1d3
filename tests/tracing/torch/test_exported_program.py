import io

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.torch_versions import needs_torch  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, rand, trace  # noqa: E402


def exported(model, *args, **options):
    """The program, after a round trip through torch's own file."""
    stream = io.BytesIO()
    torch.export.save(torch.export.export(model, args, **options, strict=False), stream)
    stream.seek(0)
    return torch.export.load(stream)


def test_a_program_imports_flat_with_its_weights_and_dynamic_sizes():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True)).eval()
    program = exported(model, rand(2, 3), dynamic_shapes=({0: torch.export.Dim("batch", max=9)},))
    traced = trace(program)
    assert set(traced.state_dict()) == set(program.module().state_dict()) >= {"0.weight", "1.running_var"}
    assert traced.graph.get_function_by_type(tm.functional.linear, recursive=False).as_count() == 1
    for batch in (1, 9):
        assert_same(traced, model, rand(batch, 3))
    with pytest.raises(tm.GuardError, match="<= 9"):
        traced(rand(10, 3))
    assert program.example_inputs is not None


@needs_torch("2.6")  # torch 2.4 does not save them
def test_a_program_keeps_the_names_of_its_arguments():
    model = nn.Sequential(nn.Linear(3, 4)).eval()
    assert_same(trace(exported(model, rand(2, 3))), model, input=rand(2, 3))


@needs_torch("2.6")
def test_a_program_keeps_its_guards_fixed_sizes_and_constants():
    model = Net(lambda self, x, scale: {"y": x * scale if x.shape[0] % 2 else -x})
    shapes = {"x": {0: torch.export.Dim.AUTO}, "scale": None}
    traced = trace(exported(model, rand(3, 2), kwargs={"scale": 2.0}, dynamic_shapes=shapes), rand(5, 2), 2.0)
    assert_same(traced, model, rand(7, 2), 2.0)
    for args in [(rand(4, 2), 2.0), (rand(3, 3), 2.0), (rand(3, 2), 3.0)]:
        with pytest.raises(tm.GuardError):
            traced(*args)


def test_a_program_refuses_an_example_that_it_does_not_take():
    program = torch.export.export(Net(lambda self, x, scale: x * scale), (rand(3), 2.0), strict=False)
    for args in [(rand(4), 2.0), (rand(3), 3.0), (rand(3),)]:
        with pytest.raises(tm.TraceError, match="does not fit"):
            tm.trace_module(program, *args)


def test_an_unsupported_op_of_a_program_has_its_module_and_line():
    def forward(self, x):
        return torch.rand_like(x)

    program = torch.export.export(nn.Sequential(Net(forward)), (rand(3),), strict=False)
    with pytest.raises(tm.TraceError, match=rf"in ExportedProgram\.0 at {line_with('rand_like', forward)}"):
        tm.trace_module(program)
