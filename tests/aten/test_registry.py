import inspect

import numpy as np
import pytest
import torch

from tests.aten.checks import randn
from tracedmodule import aten
from tracedmodule.aten import registry

ops = torch.ops.aten


def overloads():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace in ("aten", "prims"):
            yield getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def test_every_adapter_is_of_an_op_that_torch_has():
    names = {name for op in overloads() for name in (op._schema.name, f"{op._schema.name}.{op._overloadname}")}
    assert set(registry.ADAPTERS) - names == {"transformers::grouped_mm_fallback"}


def test_every_adapter_takes_the_arguments_of_each_of_its_overloads():
    misfits = []
    for op in filter(aten.supports, overloads()):
        found = registry.find(op)
        positional, named = registry._bind(op, (), {}, torch.ones(()))
        try:
            inspect.signature(found.function).bind(
                *positional, **named, **({"result": 0} if found.wants_result else {})
            )
        except TypeError:
            misfits.append(str(op._schema))
    assert misfits == []


def test_the_core_set_is_covered_but_for_gradients_strides_and_randomness():
    table = aten.decompositions()
    core = [op for op in overloads() if torch.Tag.core in op.tags and not op._schema.is_mutable]
    left = {op._schema.name.removeprefix("aten::") for op in core if not aten.supports(op) and op not in table}
    assert {name for name in left if not name.endswith("backward") and not name.startswith("sym_")} == {
        "rand",
        "randn",
        "randperm",
    }


def test_random_ops_are_told_from_unknown_ones():
    with pytest.raises(aten.Random):
        aten.call(ops.rand.default, ([2],), {}, randn(2))
    with pytest.raises(aten.Unsupported, match="neither an adapter nor a decomposition"):
        aten.call(ops.geqrf.default, (np.eye(2),), {}, None)


def test_an_op_that_writes_in_place_has_no_adapter():
    assert aten.supports(ops.add.Tensor)
    assert not aten.supports(ops.add.out)


@pytest.mark.parametrize("fake", [torch.ones(3), torch.ones(2, 1), torch.ones(2, dtype=torch.float64)])
def test_a_result_of_another_type_than_torch_expects_is_refused(fake):
    with pytest.raises(aten.Unsupported, match=r"our ops would give float32\[2\]"):
        aten.call(ops.relu.default, (np.ones(2, "float32"),), {}, fake)


def test_a_dtype_outside_the_table_is_refused():
    with pytest.raises(aten.Unsupported, match="float8"):
        aten.call(ops._to_copy.default, (np.ones(2, "float32"),), {"dtype": torch.float8_e5m2}, None)
