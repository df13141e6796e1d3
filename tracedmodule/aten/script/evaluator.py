"""Running TorchScript's statements and expressions, through the current interpreter.

Alone, this follows the one path that the values take. A subclass can record branches, loops and calls of modules.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.script import containers, limits, operators, quantized
from tracedmodule.aten.script.old_meanings import Writer
from tracedmodule.aten.script.source import Code, Function, ScriptClass, decoded, dotted_name, type_parts
from tracedmodule.aten.script.type_tests import is_instance
from tracedmodule.aten.script.values import (
    UNINITIALIZED,
    UNKNOWN,
    Dict,
    EnumMember,
    Fields,
    Instance,
    List,
    Mutable,
    Raised,
    ScriptValue,
    children,
    concrete,
    items_of,
    parts,
)
from tracedmodule.aten.tensor import Tensor
from tracedmodule.errors import FormatError, TraceError
from tracedmodule.ops.sizes import compute

_CHARACTERS_PER_STEP = 1000
Variables = dict[str, ScriptValue]
_OWN_OPS = "__torch__.ops"
_OWN_CODE = Code({_OWN_OPS: quantized.WRITTEN_IN_SCRIPT})
_NAMED = {"inf": math.inf, "nan": math.nan, "infj": complex(0, math.inf), "nanj": complex(0, math.nan)}
_IMPLICIT = {"int": "Int", "float": "Float", "number": "item"}  # the op that takes such a number from a tensor


class OverLimit(TraceError):
    """Evaluating a call takes more work than the limits allow."""


class Loop:
    """A `for` or a `while`, as a test and a step on the variables."""

    def __init__(self, evaluator: Evaluator, statement: ast.For | ast.While, variables: Variables) -> None:
        self._evaluator, self.statement, self.variables = evaluator, statement, variables
        self._index = f"<index of line {statement.lineno}>"  # a variable that no name in the code can hide
        self.count: ScriptValue = None
        match statement:
            case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=[count])):
                self.count, variables[self._index] = evaluator.value(count, variables), 0
            case ast.For():
                raise FormatError("the code has a loop that is not over a range")

    def test(self) -> ScriptValue:
        if isinstance(self.statement, ast.While):
            test = self._evaluator.value(self.statement.test, self.variables)
            return test is not UNKNOWN and test
        return self.count is not UNKNOWN and compute("lt", self.variables[self._index], self.count)

    def step(self) -> None:
        """One pass. The variables that it makes end with it."""
        variables, count = self.variables, len(self.variables)
        if isinstance(self.statement, ast.For):
            self._evaluator.assign(self.statement.target, variables[self._index], variables)
            variables[self._index] = compute("add", variables[self._index], 1)
        self._evaluator.run(self.statement.body, variables)
        while len(variables) > count:
            variables.popitem()


class Evaluator:
    """`constant(number)` gives the value of `CONSTANTS.cN`."""

    def __init__(self, code: Code, writer: Writer, constant: Callable[[int], ScriptValue]) -> None:
        self.code, self.writer, self._constant = code, writer, constant
        self.file, self.line = "", 0  # of the running statement, or of the one that raised
        self._steps = self._depth = 0

    # Hooks

    def before_write(self, target: Mutable) -> None:
        if target.frozen:
            raise Unsupported(target.frozen)

    def call_op(self, name: str, args: list[ScriptValue], kwargs: dict[str, ScriptValue]) -> ScriptValue:
        if name in ("quantized_lstm", "quantized_gru"):
            overload = "_packed" if isinstance(args[3], List) else ""  # there, the cells come one place later
            return self.call(_OWN_CODE.find(f"{_OWN_OPS}.{name}{overload}"), args, kwargs)
        if args and isinstance(args[0], Mutable) and name in containers.WRITING:
            self.before_write(args[0])
        self.spend_on([*containers.walked_by(name, args), *kwargs.values()])
        result = operators.call(name, args, kwargs, self.writer)
        if isinstance(result, List) and result.known and name not in ("append", "_set_item"):
            self.spend(len(args[1].known or ()) if name in ("extend", "add_") else len(result.known))
        return result

    def call_method(
        self, target: Instance, method: Function, args: list[ScriptValue], kwargs: Variables
    ) -> ScriptValue:
        return self.call(method, [target, *args], kwargs)

    def branch(self, statement: ast.If, test: ScriptValue, variables: Variables) -> None:
        self.run(statement.body if test else statement.orelse, variables)

    def loop(self, loop: Loop) -> None:
        while loop.test():
            loop.step()

    # Functions and statements

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.MAX_STEPS:
            raise OverLimit(f"building its graph takes more than the limit of {limits.MAX_STEPS:,} steps")

    def spend_on(self, values: Iterable[ScriptValue]) -> None:
        """Count the work of going through these. A loop could otherwise do so with a long list in every pass."""
        for value in values:
            if type(value) is str:
                self.spend(len(value) // _CHARACTERS_PER_STEP)
            elif children(value):
                self.spend(sum(len(children(part)) for part in parts(value)))

    def call(self, function: Any, args: Sequence[ScriptValue], kwargs: Mapping[str, ScriptValue]) -> ScriptValue:
        names = [parameter.arg for parameter in function.parameters]
        variables = {**(function.closure or {}), **dict(zip(names, args, strict=False)), **kwargs}
        if len(args) + len(kwargs) < len(names):
            left_out = {name: node for name, node in function.defaults.items() if name not in variables}
            variables |= {name: self.value(node, {}) for name, node in left_out.items()}
        if self._depth >= limits.MAX_CALL_DEPTH:
            raise OverLimit(f"its calls are nested deeper than the limit of {limits.MAX_CALL_DEPTH}")
        *body, last = function.node.body
        place, self.file = (self.file, self.line), function.file
        self._depth += 1
        try:
            self.run(body if isinstance(last, ast.Return) else [*body, last], variables)
            self.line = last.lineno
            result = self.value(last.value, variables) if isinstance(last, ast.Return) and last.value else None
        finally:
            self._depth -= 1
        self.file, self.line = place
        return result

    def run(self, statements: Sequence[ast.stmt], variables: Variables) -> None:
        self.spend(len(statements))
        for statement in statements:
            self.line = statement.lineno
            match statement:
                case (
                    ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    self.assign(target, self.value(value, variables), variables)
                case ast.If():
                    self.branch(statement, self.value(statement.test, variables), variables)
                case ast.Expr():
                    self.value(statement.value, variables)
                case ast.For() | ast.While():
                    self.loop(Loop(self, statement, variables))
                case ast.With(items=[item]):
                    self._run_with(item, statement.body, variables)
                case ast.FunctionDef():
                    variables[statement.name] = Function(statement, self.file, variables)
                case ast.Delete(targets=[ast.Subscript(value=container, slice=key)]):
                    self.call_op("Delete", [self.value(container, variables), self.value(key, variables)], {})
                case ast.Pass():
                    pass
                case _:
                    _refuse(statement)

    def _run_with(self, item: ast.withitem, body: list[ast.stmt], variables: Variables) -> None:
        manager = self.value(item.context_expr, variables)
        entered = self._call_attribute(manager, "__enter__", [], {})
        if item.optional_vars:
            self.assign(item.optional_vars, entered, variables)
        self.run(body, variables)
        self._call_attribute(manager, "__exit__", [None, None, None], {})

    def assign(self, target: ast.expr, value: ScriptValue, variables: Variables) -> None:
        match target:
            case ast.Name():
                variables[target.id] = value
            case ast.Tuple(elts=targets):
                is_marker = value is UNKNOWN or value is UNINITIALIZED
                items = [value] * len(targets) if is_marker else items_of(value)
                if len(items) != len(targets):
                    raise Raised(f"{len(targets)} values are expected in a list, and it has {len(items)}")
                for part, item in zip(targets, items, strict=True):
                    self.assign(part, item, variables)
            case ast.Attribute():
                self._set_attribute(self.value(target.value, variables), target.attr, value)
            case _:
                _refuse(target)

    # Expressions

    def value(self, node: ast.expr, variables: Variables) -> ScriptValue:
        if type(node) is ast.Name:
            return variables[node.id] if node.id in variables else _NAMED[node.id]
        match node:
            case ast.Call():
                return self._call(node, variables)
            case ast.Constant(value=value) if value is None or isinstance(value, int | float | complex | str):
                return decoded(value) if isinstance(value, str) else value
            case ast.Attribute():
                name = dotted_name(node)
                if name.startswith(("__torch__.", "CONSTANTS.")):
                    return self._global(name)
                return self.attribute(self.value(node.value, variables), node.attr)
            case ast.List():
                return List([self.value(item, variables) for item in node.elts])
            case ast.Tuple():
                return tuple(self.value(item, variables) for item in node.elts)
            case ast.Subscript():
                container, key = self.value(node.value, variables), self.value(node.slice, variables)
                return self.call_op("__getitem__", [container, key], {})
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() | ast.Name()):
                return -self.value(node.operand, {})
            case ast.BinOp(op=ast.Add() | ast.Sub(), right=ast.Constant(value=complex() as imaginary)):
                return self.value(node.left, {}) + (imaginary if isinstance(node.op, ast.Add) else -imaginary)
            case ast.Dict():
                keys = [concrete(self.value(key or _refuse(node), variables)) for key in node.keys]
                return Dict(zip(keys, [self.value(item, variables) for item in node.values], strict=True))
        _refuse(node)

    def _global(self, name: str) -> ScriptValue:
        if name.startswith("CONSTANTS.c"):
            return self._constant(int(name.removeprefix("CONSTANTS.c")))
        if found := self.code.find(name) or _OWN_CODE.find(name):
            return found
        owner, _, last = name.rpartition(".")
        enum = self.code.class_named(owner)
        return EnumMember(owner, self.value(enum.constants[last], {}))

    def attribute(self, target: ScriptValue, name: str) -> ScriptValue:
        if target is UNKNOWN:
            return UNKNOWN
        if isinstance(target, Fields):
            return target[list(target.script_class.annotations).index(name)]
        if isinstance(target, EnumMember):
            members = self.code.class_named(target.class_name).constants
            named = {self.value(node, {}): key for key, node in members.items()}
            return {"value": target.value, "name": named[target.value]}[name]
        if not isinstance(target, Instance):
            raise FormatError(f"the code reads the attribute {name!r} of a {type(target).__name__}")
        if target.script_class and name in target.script_class.constants:
            return self.value(target.script_class.constants[name], {})
        return target.get(name)

    def _set_attribute(self, target: ScriptValue, name: str, value: ScriptValue) -> None:
        if not isinstance(target, Instance):
            raise FormatError(f"the code sets the attribute {name!r} of a {type(target).__name__}")
        self.before_write(target)
        target.entries[name] = value

    def _call(self, node: ast.Call, variables: Variables) -> ScriptValue:
        name = dotted_name(node.func)
        root, _, rest = name.partition(".")
        if root not in variables and name in ("annotate", "unchecked_cast", "uninitialized", "isinstance"):
            return self._call_with_type(name, node.args, variables)
        is_method = isinstance(node.func, ast.Attribute) and (not name or root in variables)
        target = self.value(node.func.value, variables) if is_method else None  # type: ignore[attr-defined]
        args = [self.value(argument, variables) for argument in node.args]
        kwargs = {str(keyword.arg): self.value(keyword.value, variables) for keyword in node.keywords}
        if is_method:
            return self._call_attribute(target, node.func.attr, args, kwargs)  # type: ignore[attr-defined]
        if root == "torch" and rest:
            return self.call_op(rest, args, kwargs)
        if root == "ops" and rest:
            return self.call_op(rest.removeprefix("prim.").removeprefix("aten.").replace(".", "::"), args, kwargs)
        if root == "__torch__" and name.endswith(".__new__"):
            return Instance(args[0] if isinstance(args[0], ScriptClass) else _refuse(node))
        if name and root not in variables and not rest:
            return self._call_builtin(name, args, kwargs)
        return self._call_value(self.value(node.func, variables), args, kwargs)

    def _call_value(self, callee: ScriptValue, args: list[ScriptValue], kwargs: Variables) -> ScriptValue:
        if isinstance(callee, ScriptClass) and callee.base == "NamedTuple":
            return Fields.of(callee, args)
        if not isinstance(callee, Function):
            raise FormatError(f"the code calls a {type(callee).__name__}")
        return self.call(callee, args, kwargs)

    def _call_attribute(
        self, target: ScriptValue, name: str, args: list[ScriptValue], kwargs: Variables
    ) -> ScriptValue:
        if target is UNKNOWN:
            return UNKNOWN
        if isinstance(target, Tensor) and name == "tolist":
            return self.call_op(name, [target], {})
        if not isinstance(target, Instance) or target.script_class is None:
            return self.call_foreign(target, name, args, kwargs)
        if name in target.script_class.methods:
            return self.call_method(target, target.script_class.methods[name], args, kwargs)
        return self._call_value(self.attribute(target, name), args, kwargs)

    def call_foreign(self, target: ScriptValue, name: str, args: list[ScriptValue], kwargs: Variables) -> ScriptValue:
        """Call a method of something that has no code in the archive."""
        raise Unsupported(f"the code calls the method {name!r} of an object that has no code in the archive")

    def _call_with_type(self, name: str, args: list[ast.expr], variables: Variables) -> ScriptValue:
        if name == "uninitialized":
            return UNINITIALIZED
        if name == "isinstance":
            value = self.value(args[0], variables)
            return UNKNOWN if value is UNKNOWN else is_instance(value, args[1])
        value, wanted = self.value(args[1], variables), type_parts(args[0])[0]
        if isinstance(value, List):
            value.annotate(args[0])
        if name == "annotate" and isinstance(value, Tensor) and wanted in _IMPLICIT:
            return self.call_op(_IMPLICIT[wanted], [value], {})
        return value

    def _call_builtin(self, name: str, args: list[ScriptValue], kwargs: Variables) -> ScriptValue:
        match name, args:
            case "getattr", [target, str(attribute)]:
                return self.attribute(target, attribute)
            case "setattr", [target, str(attribute), value]:
                return self._set_attribute(target, attribute, value)
            case "fork" | "awaitable", [callee, *rest]:
                return self._call_value(callee, rest, kwargs)
            case "int" | "float" | "bool" | "str" | "print", _:
                return self.call_op(name.title(), args, {})
            case "sorted", _:
                return self.call_op(name, args, {})
        raise FormatError(f"the code calls {name!r}, which is not a part of TorchScript")


def _refuse(node: ast.AST) -> NoReturn:
    raise FormatError(f"the code has a Python {type(node).__name__}, which torch does not write into an archive")
