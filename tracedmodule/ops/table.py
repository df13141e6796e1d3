"""An op's one declaration, from which binding, checking, printing and the schema lock all derive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np

import tracedmodule
from tracedmodule.errors import GraphError, OpError
from tracedmodule.ops import dispatch, dtypes
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.kinds import KINDS, NUMBERS, Kind, subgraph_type
from tracedmodule.ops.types import MAX_RANK, ModuleType, ScalarType, Symbolic, TensorType, Type, type_of

REQUIRED: Any = object()
OPS: dict[str, Op] = {}  # today's version of each op; complete once `catalog` is imported

Rule = Callable[..., Any]
T = TypeVar("T")
_MEMORY = 512
_ATOMS = frozenset({type(None), bool, int, float, str})
_RESULTS = {"Tensor": "Tensor", "Scalar": "Scalar", "Size": "Size", "None": "()", "Values": "Value[]"}


class Rounding(Enum):
    """What a change in the last bit of an op's input can do to its result."""

    STABLE = auto()  # about as little, as in `multiply` and `tanh`
    CANCELS = auto()  # much, where large values are nearly equal, as in `subtract` and `softmax`
    JUMPS = auto()  # a whole step, as in `floor` and `less`
    MAGNIFIES = auto()  # much, for large values or near a pole, as in `sin` and `power`
    REORDERS = auto()  # no more than the op's own sum does, whose order no backend promises, as in `matmul`


class Param(NamedTuple):
    name: str
    kind: Kind
    default: Any


class Op:
    """One entry of the op table. Calling it hands it to the current interpreter.

    `rule` declares the parameters and maps argument types to result types. `accepts` lists the kinds of dtype that
    the shared tensors may have. The other options are the traits, which are all that passes and executors know:

    - `moves`: it only moves elements, so half precision needs no wider arithmetic.
    - `view`: it may return its first tensor's memory.
    - `updates`: its result is its first tensor with a part replaced, so a dead one can be written in place.
    - `elementwise`: each element of the result comes from the same place of the broadcast inputs.
    - `rounding`: see `Rounding`. The default is the safe one, MAGNIFIES, or STABLE for an op that only moves.
    - `random`: it draws random numbers, so two calls differ. No pass folds, merges, moves or removes it.
    - `kept`: it is never dead code.
    - `host`: its Python implementation, which runs on every backend in place of a kernel.
    - `decompose`: the op in terms of other ops, for each backend that has no kernel for it. It takes the op's
      arguments by position.
    - `has_subgraphs`: it calls the modules that are its `Branch` parameters. This one is derived.
    """

    def __init__(
        self,
        name: str,
        rule: Rule,
        *,
        version: int = 1,
        accepts: str = dtypes.ANY,
        moves: bool = False,
        view: bool = False,
        updates: bool = False,
        elementwise: bool = False,
        rounding: Rounding | None = None,
        random: bool = False,
        kept: bool = False,
        host: Callable[..., Any] | None = None,
        decompose: Callable[..., Any] | None = None,
        doc: str | None = None,
    ) -> None:
        self.name = self.__name__ = name
        self.rule, self.version, self.accepts = rule, version, accepts
        self.moves, self.view, self.updates, self.elementwise = moves or view, view, updates, elementwise
        self.rounding = rounding or (Rounding.STABLE if self.moves else Rounding.MAGNIFIES)
        self.random, self.kept = random, kept or random
        self.host, self.decompose = host, decompose
        self.__doc__ = doc or rule.__doc__
        names = rule.__code__.co_varnames[: rule.__code__.co_argcount]
        defaults = rule.__defaults__ or ()
        padded = (REQUIRED,) * (len(names) - len(defaults)) + defaults
        self.params = tuple(Param(n, KINDS[rule.__annotations__[n]], d) for n, d in zip(names, padded, strict=True))
        self.names = names
        self.has_subgraphs = any(param.kind is KINDS["Branch"] for param in self.params)
        self.returns: str = rule.__annotations__["return"]
        self.single = self.returns in ("Tensor", "Scalar", "Size")
        # Kernels take this many arguments by position, and the rest by name.
        self.positional = max((i + 1 for i, param in enumerate(self.params) if param.kind.tensor), default=0)
        self._inferred: dict[Any, tuple[Type, ...]] = {}
        self._shared = [i for i, param in enumerate(self.params) if param.kind.shared]
        self._dynamic = [i for i, param in enumerate(self.params) if param.kind.dynamic]

    @property
    def schema(self) -> str:
        """The signature as text, such as `relu(Tensor x) -> Tensor`."""
        params = ", ".join(
            f"{kind.label} {name}" + ("" if default is REQUIRED else f"={default!r}")
            for name, kind, default in self.params
        )
        results = _RESULTS.get(self.returns) or f"({self.returns.removeprefix('tuple[').removesuffix(']')})"
        return f"{self.name}({params}) -> {results}"

    @property
    def is_repeatable(self) -> bool:
        """Whether equal arguments surely give equal results, so that one call can serve for two."""
        return not (self.random or self.has_subgraphs)

    def only_moves(self, args: tuple[Any, ...]) -> bool:
        """Whether a call with these bound arguments does no arithmetic."""
        return self.moves or (self.updates and dict(zip(self.names, args, strict=True)).get("reduce") == "replace")

    def __repr__(self) -> str:
        return f"<op {self.schema}>"

    def __reduce__(self) -> Any:
        return tracedmodule._rebuild, ("op", self.name, self.version, None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch.current().apply(self, self.promote(self.bind(args, kwargs)))

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """One normalised value for each parameter, in order, with defaults filled in."""
        if len(args) > len(self.params):
            raise OpError(f"too many arguments for {self.schema}")
        for name in kwargs:
            if name not in self.names[len(args) :]:
                raise OpError(f"unexpected argument {name!r} for {self.schema}")
        bound = []
        for index, (name, kind, default) in enumerate(self.params):
            value = args[index] if index < len(args) else kwargs.get(name, default)
            if value is REQUIRED:
                raise OpError(f"the argument {name!r} is missing for {self.schema}")
            try:
                bound.append(kind.normalise(value))
            except (TypeError, ValueError, OverflowError) as error:
                raise OpError(f"bad argument {name!r} for {self.schema}: {error}") from None
        return tuple(bound)

    def _each(self, args: tuple[Any, ...], indices: list[int]) -> list[Any]:
        found: list[Any] = []
        for index in indices:
            value = args[index]
            if type(value) is tuple:
                found += value
            elif value is not None:
                found.append(value)
        return found

    def _map(self, args: tuple[Any, ...], indices: list[int], function: Callable[[Any], Any]) -> tuple[Any, ...]:
        mapped = list(args)
        for index in indices:
            value = args[index]
            if type(value) is tuple:
                mapped[index] = tuple(map(function, value))
            elif value is not None:
                mapped[index] = function(value)
        return tuple(mapped)

    def map_values(self, args: tuple[Any, ...], function: Callable[[Any], Any]) -> tuple[Any, ...]:
        """`args` with `function` applied to every array, module and proxy in them."""
        return self._map(args, self._dynamic, lambda v: v if v is None or type(v) in NUMBERS else function(v))

    def has_symbolic(self, args: tuple[Any, ...]) -> bool:
        return any(isinstance(value, Symbolic) for value in self._each(args, self._dynamic))

    def _operands(self, args: tuple[Any, ...]) -> tuple[set[DType], set[type]]:
        """The dtypes of the shared tensors, and the types of the scalars that stand among them."""
        tensors, scalars = set(), set()
        for value in self._each(args, self._shared):
            found = (
                value.type if isinstance(value, Symbolic) else type(value) if type(value) in NUMBERS else type_of(value)
            )
            if type(found) is TensorType:
                tensors.add(found.dtype)
            else:
                scalars.add(found.kind if type(found) is ScalarType else found)
        return tensors, scalars

    def shared_dtype(self, args: tuple[Any, ...]) -> DType | None:
        """The one dtype of the shared tensors, or None for an op that has none."""
        return next(iter(self._operands(args)[0]), None)

    def promote(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Cast shared tensors of different dtypes as NumPy would, so that a graph holds only explicit casts."""
        tensors, scalars = self._operands(args)
        if not (scalars or len(tensors) > 1):
            return args
        if len(tensors) == 1 and all(dtypes.holds(next(iter(tensors)), scalar) for scalar in scalars):
            return args
        dtype = dtypes.promote(tensors, scalars)

        def cast(value: Any) -> Any:
            if is_scalar(value):
                return value if tensors else OPS["full"]((), value, dtype)
            return value if type_of(value).dtype == dtype else OPS["astype"](value, dtype)

        return self._map(args, self._shared, cast)

    def with_tensor_operands(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """`args` as kernels get them: each scalar among the shared tensors becomes a tensor of rank 0."""
        tensors, scalars = self._operands(args)
        if not scalars:
            return args
        dtype = tensors.pop()

        def convert(value: Any) -> Any:
            if type(value) in NUMBERS:
                return scalar_array(value, dtype)
            return OPS["full"]((), value, dtype) if is_scalar(value) else value

        return self._map(args, self._shared, convert)

    def infer(self, args: tuple[Any, ...]) -> tuple[Type, ...]:
        """The types of the results for bound arguments. Raises `OpError` if the op cannot take them."""
        if self.has_subgraphs:  # which may be edited
            return self._infer(args)
        return remembered(self._inferred, static_key(args), self._infer, args)

    def _infer(self, args: tuple[Any, ...]) -> tuple[Type, ...]:
        try:
            result = self.rule(*self._typed(args))
            types = (result,) if self.single else tuple(result or ())
            for shape in (found.shape for found in types if type(found) is TensorType):
                if len(shape) > MAX_RANK or max(filter(None, shape), default=0) >= 2**63:
                    raise OpError(f"a tensor has at most {MAX_RANK} axes, each of a size that fits 64 bits")
        except OpError as error:
            raise OpError(f"{self.name}: {error}") from None
        return types

    def _typed(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tensors, scalars = self._operands(args)
        if len(tensors) > 1 or (scalars and not tensors):
            found = " and ".join(sorted(map(dtypes.name_of, tensors))) or "only scalars"
            raise OpError(f"its tensors must have one dtype, but it got {found}; cast with astype")
        for dtype in tensors:
            if dtypes.kind(dtype) not in self.accepts:
                raise OpError(f"it does not take {dtypes.name_of(dtype)}; cast with astype")
            if not all(dtypes.holds(dtype, scalar) for scalar in scalars):
                raise OpError(f"a scalar operand is of a wider kind than {dtypes.name_of(dtype)}; cast with astype")
        typed = self.map_values(args, _static)
        if not scalars:
            return typed

        def operand(value: Any) -> TensorType:
            if type(value) is int:
                scalar_array(value, dtype)
            return value if type(value) is TensorType else TensorType(dtype, ())

        return self._map(typed, self._shared, operand)

    def pack(self, results: list[Any]) -> Any:
        """What a call returns, from its flat results: one value, a tuple, or None."""
        return results[0] if self.single else None if self.returns == "None" else tuple(results)

    def unpack(self, result: Any) -> tuple[Any, ...]:
        """The inverse of `pack`."""
        return (result,) if self.single else tuple(result or ())


def static_key(values: Iterable[Any]) -> tuple[Any, ...]:
    """Hashable, and equal for arguments that no rule can tell apart."""
    key: list[Any] = []
    for value in values:
        cls = type(value)
        if cls in _ATOMS:
            key += cls, value
        elif cls is tuple:
            key.append(static_key(value))
        elif isinstance(value, Symbolic):
            key.append(value.type)
        else:
            key += (value.dtype, value.shape) if isinstance(value, np.ndarray) else (cls, value)
    return tuple(key)


def remembered(memory: dict[Any, T], key: Any, compute: Callable[[Any], T], argument: Any) -> T:
    """`compute(argument)`, from a small memory. Models repeat a few calls many times."""
    found = memory.get(key)
    if found is None:
        if len(memory) >= _MEMORY:
            memory.clear()
        found = memory[key] = compute(argument)
    return found


def _static(value: Any) -> Any:
    if not isinstance(value, Symbolic | np.ndarray | np.generic):
        return subgraph_type(value)
    found = type_of(value)
    return subgraph_type(value) if type(found) is ModuleType else found


def is_scalar(value: Any) -> bool:
    """Whether this is a Python number or a proxy for one."""
    return type(value) in NUMBERS or (isinstance(value, Symbolic) and type(value.type) is ScalarType)


def scalar_array(value: Any, dtype: DType) -> Array:
    """A Python number as an array of rank 0. An integer must fit an integer dtype; a float may overflow."""
    try:
        with np.errstate(over="ignore"):
            return np.array(float(value) if type(value) is int and dtypes.kind(dtype) in "fc" else value, dtype)
    except (OverflowError, ValueError, TypeError):
        raise OpError(f"a scalar does not fit {dtypes.name_of(dtype)}") from None


def declare(name: str, rule: Rule, **options: Any) -> Op:
    """Add an op to the table."""
    assert name not in OPS, f"{name} is declared twice"
    OPS[name] = Op(name, rule, **options)
    return OPS[name]


def op(**options: Any) -> Callable[[Rule], Op]:
    """Declare the op that the decorated rule describes. A trailing underscore is left out of its name."""
    return lambda rule: declare(rule.__name__.rstrip("_"), rule, **options)


class OpDef:
    """An op with its attributes bound, for `tm.apply`.

    >>> import numpy as np, tracedmodule as tm
    >>> tm.apply(tm.OpDef("sum", axis=0), np.ones((2, 3)))
    array([2., 2., 2.])
    """

    def __init__(self, op: Op | str, /, **attributes: Any) -> None:
        if isinstance(op, str) and op not in OPS:
            raise OpError(f"there is no op called {op!r}")
        self.op = OPS[op] if isinstance(op, str) else op
        params = {param.name: param for param in self.op.params[self.op.positional :]}
        for name in attributes.keys() - params.keys():
            raise OpError(f"{name!r} is not an attribute of {self.op.schema}")
        given = {name: attributes.get(name, param.default) for name, param in params.items()}
        for name in (name for name, value in given.items() if value is REQUIRED):
            raise OpError(f"the attribute {name!r} is missing for {self.op.schema}")
        self.attributes = MappingProxyType({name: params[name].kind.normalise(v) for name, v in given.items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpDef) and (self.op, self.attributes) == (other.op, other.attributes)

    def __reduce__(self) -> Any:
        return tracedmodule._rebuild, ("op", self.op.name, self.op.version, dict(self.attributes))

    def __hash__(self) -> int:
        return hash((self.op, *self.attributes.values()))

    def __repr__(self) -> str:
        return f"OpDef({', '.join([repr(self.op.name), *(f'{k}={v!r}' for k, v in self.attributes.items())])})"


def apply(opdef: OpDef, /, *tensors: Any) -> Any:
    """Run an `OpDef` on tensors. In a trace, this becomes an `Apply`."""
    target = opdef.op
    if target.positional and target.params[target.positional - 1].kind.many:
        tensors = (*tensors[: target.positional - 1], tensors[target.positional - 1 :])
    args = target.promote(target.bind(tensors, opdef.attributes))
    if any(isinstance(value, Symbolic) for value in target._each(args, list(range(target.positional, len(args))))):
        raise GraphError("the attributes of an OpDef must be constants; call the op from tm.functional instead")
    return dispatch.current().apply_def(opdef, args)
