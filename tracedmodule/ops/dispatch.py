"""The one dispatch point: every op, wrapped function and module call goes to the current interpreter."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tracedmodule.errors import GraphError

if TYPE_CHECKING:
    from tracedmodule.ops.table import Op, OpDef
    from tracedmodule.ops.user_code import UserFunction

Function = Callable[..., Any]


class Interpreter:
    """Gives calls their meaning. The defaults suit one that works from types alone."""

    follows_state = False

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        """Handle an op. `args` has a normalised value for every parameter, in the schema's order."""
        raise NotImplementedError

    def apply_def(self, opdef: OpDef, args: tuple[Any, ...]) -> Any:
        """Handle `tm.apply`; `args` is as for `apply`."""
        return self.apply(opdef.op, args)

    def call_function(self, function: UserFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Handle a function registered with `tm.wrap`."""
        return function.definition()(*args, **kwargs)

    def call_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Handle `module(*args, **kwargs)`."""
        return module.forward(*args, **kwargs)

    def read_member(self, module: Any, name: str, value: Any) -> Any:
        """What `module.name` gives, when it holds an array, list, tuple or dict. See `graph.attribute_hook`."""
        return value

    def write_member(self, module: Any, name: str) -> None:
        """Called before `module.name` is set or deleted."""

    # The hooks of `tm.cond`, `tm.while_loop` and `tm.scan`. They get the user's functions and pytrees; `operands` and
    # `carried` are tuples, and a step surely returns a tuple of the right length. With NotImplemented, they just run.

    def cond(self, test: Any, if_true: Function, if_false: Function, operands: tuple[Any, ...]) -> Any:
        return NotImplemented

    def while_loop(self, test: Function, step: Function, carried: tuple[Any, ...]) -> Any:
        return NotImplemented

    def scan(self, step: Function, carry: Any, xs: Any) -> Any:
        return NotImplemented

    def call_with_state(self, module: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Handle a method of a traced module that has state. This is called only if `follows_state` is set."""
        raise NotImplementedError

    def concretize(self, value: Any, use: str) -> Any:
        """The real value of a proxy, which `use` (such as `"bool()"`) needs. A tracer adds a guard here."""
        raise GraphError(f"{use} needs the value of {value!r}, which is not known until the model runs")

    def assign(self, target: Any, new: Any) -> None:
        """Make the tensor `target` hold `new`, of the same dtype and shape, as an in-place write does."""
        raise GraphError(f"{target!r} cannot be written in place; compute a new value, for example with np.where")


class Recorder(Interpreter):
    """An interpreter that has only types, so it must be told what a user's code returns."""

    def call_opaque(self, callee: Any, args: Any, kwargs: Any, result: Any, results: Any) -> list[Any]:
        """Handle a wrapped function or registered module, given its result's spec and its leaves' types."""
        raise NotImplementedError


class Eager(Interpreter):
    """Computes at once, on arrays."""

    compute: Callable[[Op, tuple[Any, ...]], Any]  # the NumPy backend sets this when it is imported

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.has_symbolic(args):
            raise GraphError(
                f"{op.name} was given a traced value outside its trace. "
                "Nodes act as tensors only inside `with graph.insert_exprs():`"
            )
        op.infer(args)
        return op.host(*args) if op.host else self.compute(op, args)


EAGER = Eager()
_current: ContextVar[Interpreter] = ContextVar("interpreter", default=EAGER)
_method: ContextVar[str | None] = ContextVar("method", default=None)
current = _current.get
current_method = _method.get


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def interpreting(interpreter: Interpreter) -> Any:
    """A context in which this thread's calls go to `interpreter`."""
    return setting(_current, interpreter)


def spelled_as(method: str) -> Any:
    """A context in which the op behind this tensor method (see `methods.METHODS`) is recorded as a `CallMethod`."""
    return setting(_method, method)
