"""Each private part of torch that the tracer relies on. A failure here names the one that a new torch has changed."""

import ast
import inspect
import io
import re
from pathlib import Path

import torch
from torch import nn

import tracedmodule
from tracedmodule.tracing.torch import private

aten = torch.ops.aten


class Ops(private.DispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append(op)
        return op(*args, **kwargs or {})


class Calls(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


def test_no_other_file_names_a_private_part_of_torch():
    package = Path(tracedmodule.__file__).parent
    users = set()
    for path in package.rglob("*.py"):
        text = path.read_text()
        imports = re.search(r"^\s*(import|from) torch\b", text, re.MULTILINE)
        nodes = ast.walk(ast.parse(text)) if imports else ()
        names = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom)]
        if any(re.match(r"(from |import )?torch(\.\w+)*(\.| import )_[a-zA-Z]", name) for name in names):
            users.add(path.relative_to(package).as_posix())
    assert users == {"tracing/torch/private.py"}


def test_each_name_has_a_check_here():
    defined = [name for name, value in vars(private).items() if getattr(value, "__module__", "") == private.__name__]
    checks = Path(__file__).read_text()
    assert [name for name in defined if not name.startswith("_") and f"private.{name}" not in checks] == []


def test_the_modes_see_calls_until_they_are_switched_off():
    x = torch.ones(2)
    with Ops() as ops, Calls() as calls:
        x.sin()
        with private.no_dispatch_modes():
            x.cos()
        with private.no_function_modes():
            x.tan()
    assert ops.seen == [aten.sin.default, aten.tan.default]
    assert calls.seen == [torch.Tensor.sin, torch.Tensor.cos]


def test_a_transform_wraps_its_tensors():
    x, seen = torch.ones(2, 3), []
    torch.vmap(lambda row: seen.append((private.is_transformed(row), private.untransformed(row))) or row)(x)
    assert seen[0][0] and seen[0][1].shape == x.shape and not private.is_transformed(x)


def test_a_running_transform_is_seen():
    seen = []
    torch.vmap(lambda row: seen.append(private.is_inside_a_transform()) or row)(torch.ones(2, 3))
    assert seen == [True] and not private.is_inside_a_transform()


def test_a_generator_is_known_again():
    assert private.is_same_generator(torch.default_generator, torch.default_generator)
    assert not private.is_same_generator(torch.default_generator, torch.Generator())


def test_an_op_has_a_schema():
    assert isinstance(aten.add, private.OpOverloadPacket) and isinstance(aten.add.Tensor, private.OpOverload)
    assert isinstance(torch.ops.higher_order.cond, private.HigherOrderOperator)
    schema = private.Schema("aten::add_.Tensor", ("self", "other", "alpha"), ("self",), False)
    assert private.schema_of(aten.add_.Tensor) == schema
    assert private.schema_of(aten.rand.default).is_random
    assert private.name_of(aten.add) == "aten::add"
    assert aten.add.Tensor in private.overloads_of(aten.add)


def test_torch_has_python_code_for_its_ops():
    x = torch.arange(3.0)
    assert torch.equal(private.decomposition_of(torch.flip, [])(x, [0]), x.flip(0))
    assert private.decomposition_of(None, [aten.hardswish.default]) is not None


def test_a_custom_op_gives_its_function():
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    torch.library.custom_op("private_checks::twice", twice, mutates_args=())
    assert private.python_kernel(torch.ops.private_checks.twice.default) is twice


def doubled(x):
    return x * 2


def test_a_scripted_function_gives_its_original():
    assert private.python_original(torch.jit.script(doubled)) is doubled


def test_a_scripted_module_gains_no_attribute_once_its_methods_are_bound():
    stream = io.BytesIO()
    torch.jit.save(torch.jit.script(nn.Identity()), stream)
    module = torch.jit.load(io.BytesIO(stream.getvalue()))
    private.bind_script_methods(module)
    names = set(vars(module))
    module(torch.ones(1))
    assert "forward" in names and set(vars(module)) == names


def test_the_functions_that_are_patched_exist():
    assert {"cond", "while_loop"} <= {function for function, _ in private.control_flow_functions()}
    assert list(inspect.signature(private.causal_mask_test().get()).parameters) == ["mask", "is_causal", "size"]
    assert torch.compile(doubled, backend="eager")(torch.ones(1)) == 2
    assert all(callable(name.get()) for name in private.compiler_switches()) and private.compiler_switches()


def test_only_one_loss_asks_for_the_shape_of_its_weights():
    (name,) = private.SIZE_HELPERS
    assert inspect.getsource(nn.functional).count(f"{name}(") <= 1


def test_a_module_runs_with_its_hooks_and_without_its_compiler():
    layer = nn.Identity()
    assert not private.has_hooks(layer)
    layer.register_forward_hook(lambda module, args, result: result + 1)
    assert private.has_hooks(layer)
    compiled = torch.compile(layer, backend=lambda *args: 1 / 0)
    assert private.run_module(layer, 1) == private.run_module(compiled, torch.ones(())) == 2


def test_all_that_a_module_holds_is_known():
    others = {name for name in vars(nn.Module()) if not private.is_bookkeeping(name)}
    assert others - {"_is_full_backward_hook"} == {"training", *private.MEMBER_TABLES}


def test_members_are_found_and_shared():
    norm, other = nn.BatchNorm1d(2), nn.Module()
    norm.register_buffer("scratch", torch.ones(1), persistent=False)
    private.share_tensors(other, norm)
    roles = {name: role for name, (_, role) in private.own_tensors(other).items()}
    assert (roles["weight"], roles["running_var"], roles["scratch"]) == ("parameter", "buffer", "non_persistent")
    private.add_children(other, {"a.b": norm, "again": norm})
    assert private.children_of(other) == {"a.b": norm, "again": norm}


class Sum(nn.Module):
    def forward(self, x, y):
        return x + y


def test_an_exported_program_describes_its_arguments():
    x, y, rows = torch.ones(3), torch.zeros(3), {0: torch.export.Dim("rows")}
    program = torch.export.export(Sum(), (x,), {"y": y}, dynamic_shapes={"x": rows, "y": rows}, strict=False)
    flat = program.module()
    assert private.positional_count(flat) == 1
    assert list(map(id, private.flat_arguments(flat, ((x,), {"y": y})))) == [id(x), id(y)]
    size = next(iter(flat.graph.nodes)).meta["val"].shape[0]
    assert private.size_expression(size) in program.range_constraints
