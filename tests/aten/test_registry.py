import inspect

import torch

from tests.aten import write_signatures
from tests.torch_versions import needs_torch
from tracedmodule import aten
from tracedmodule.aten import binding, registry, signatures


@needs_torch("2.13")
def test_the_table_of_signatures_is_the_installed_torchs():
    assert write_signatures.TABLE.read_text().splitlines() == write_signatures.lines()


@needs_torch("2.13")
def test_each_signature_is_read_as_torch_reads_it():
    for schema in filter(write_signatures.has_adapter, write_signatures.schemas()):
        [signature] = [one for one in signatures.of(schema.name) if one.overload == (schema.overload_name or "default")]
        for ours, its in zip(signature.parameters, schema.arguments, strict=True):
            assert (ours.name, ours.keyword_only, ours.length) == (its.name, its.kwarg_only, its.N), schema
            assert ours.required != its.has_default_value(), schema
            assert ours.required or ours.kind == "dtype" or ours.default == its.default_value, schema


def test_every_adapter_has_a_signature():
    assert [key for key in registry.ADAPTERS if not aten.supports(".".join(key).rstrip("."))] == []


def test_every_adapter_takes_the_arguments_of_each_of_its_overloads():
    misfits = []
    for signature in (one for op in signatures._lines() for one in signatures.of(op)):
        plan = binding._for_adapter(signature, [binding.Source(one, None, None) for one in signature.parameters])
        positional, named = plan.bind((), {})
        try:
            inspect.signature(plan.adapter.function).bind(*positional, **named)
        except TypeError:
            misfits.append(signature.full_name)
    assert misfits == []


def test_the_core_set_is_covered_but_for_gradients_and_strides():
    left = set()
    for schema in write_signatures.schemas():
        namespace, name = schema.name.split("::")
        op = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
        if (
            torch.Tag.core in op.tags
            and not schema.is_mutable
            and not aten.supports(f"{schema.name}.{op._overloadname}")
        ):
            left.add(name)
    left = {name for name in left if not name.endswith("backward") and not name.startswith("sym_")}
    assert left == set()
