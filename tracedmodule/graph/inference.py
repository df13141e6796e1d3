"""Running a layer's `forward` on types alone, and fitting values to a graph's typed inputs."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

from tracedmodule.errors import GraphError, GuardError
from tracedmodule.graph import pytree
from tracedmodule.ops import dispatch, sizes, types
from tracedmodule.ops.operators import ScalarLike, TensorLike
from tracedmodule.ops.table import Op, remembered, static_key
from tracedmodule.ops.types import ModuleType, Symbolic, TensorType, Type, type_of


class _Typed(Symbolic):
    __slots__ = ("type",)

    def __init__(self, type: Type) -> None:
        self.type = type

    def __repr__(self) -> str:
        return f"<{self.type}>"


class _Tensor(_Typed, TensorLike):
    __slots__ = ()


class _Scalar(_Typed, ScalarLike):
    __slots__ = ()


def symbolic_value(type_: Type) -> Symbolic:
    """A value of which only the type is known."""
    return (_Tensor if isinstance(type_, TensorType) else _Scalar)(type_)


class _Inference(dispatch.Interpreter):
    def apply(self, op: Op, args: tuple[object, ...]) -> Any:
        return op.pack([symbolic_value(result) for result in op.infer(args)])


class Layer(Protocol):
    def forward(self, *args: Any, **kwargs: Any) -> object: ...
    def _type_name(self) -> str: ...


CallSpec: TypeAlias = tuple[tuple[pytree.Spec, ...], dict[str, pytree.Spec]]  # of `(args, kwargs)`
INFERENCE = _Inference()
_LAYER_RESULTS: dict[Any, object] = {}


def layer_result(layer: Layer, call: CallSpec, inputs: list[Type]) -> object:
    """What a built-in layer returns, as proxies, for the spec of `(args, kwargs)` and its leaves' types."""
    attributes, (args, kwargs) = vars(layer), call
    given = static_key((*attributes.values(), args, *kwargs.items()))
    key = (type(layer), *attributes, given, *[t for t in inputs if type(t) is not ModuleType])
    try:
        return remembered(_LAYER_RESULTS, key, _run_layer, (layer, call, inputs))
    except TypeError:  # a list among its attributes or arguments cannot be hashed
        return _run_layer((layer, call, inputs))


def _run_layer(job: tuple[Layer, CallSpec, list[Type]]) -> object:
    layer, call, inputs = job
    args, kwargs = pytree.fill(call, list(map(symbolic_value, inputs)), registered=False)
    try:
        with dispatch.interpreting(INFERENCE):
            return layer.forward(*args, **kwargs)
    except (TypeError, AttributeError, ValueError, LookupError, ArithmeticError) as error:
        raise GraphError(f"{layer._type_name()} cannot take these arguments: {error}") from error


def admit(name: str, declared: Type, value: object, given: Type | None = None) -> None:
    """Check a value against an input's type, with a guard for each size that is dynamic only in the value."""
    given = given or type_of(value)
    if given is declared:
        return
    if not types.compatible(declared, given):
        raise GuardError(f"{name} is {given}, but the trace assumed {declared}")
    if isinstance(declared, TensorType) and isinstance(given, TensorType):
        for axis, (fixed, size) in enumerate(zip(declared.shape, given.shape, strict=True)):
            if fixed is not None and size is None:
                sizes.assume(sizes.dim(value, axis) == fixed, f"the trace assumed {name}.shape[{axis}] == {fixed}")
