"""The classes and functions that an archive defines. A file is parsed when one of its names is first needed."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Mapping
from typing import NamedTuple

from tracedmodule.aten.script.limits import MAX_CODE_FILE
from tracedmodule.errors import FormatError

# torch.jit.trace writes a class for each instance. Those of equal layers differ only in the classes that they name
# for `self` and for their children, and nothing reads these.
_NAMED_CLASS = re.compile(rb"""(\n  (?:def \w+\(self: |\w+ : |__annotations__\["\w+"\] = )__torch__)[\w.]+""")
_ONE_MODULE = re.compile(rb"class \w+\(Module\):\n(?: .*\n)*+")


class Function(NamedTuple):
    """A definition. One that is nested in another has that one's variables as its `closure`."""

    node: ast.FunctionDef
    file: str
    closure: Mapping[str, object] | None = None

    @property
    def parameters(self) -> list[ast.arg]:
        return [*self.node.args.args, *self.node.args.kwonlyargs]

    @property
    def defaults(self) -> dict[str, ast.expr]:
        given = self.node.args
        if not given.defaults and not given.kw_defaults:
            return {}
        pairs = [*zip(given.args[::-1], given.defaults[::-1], strict=False)]
        pairs += [(name, value) for name, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value]
        return {parameter.arg: value for parameter, value in pairs}


class ScriptClass:
    """A class, whose `base` is "Module", "NamedTuple", "Enum", "Interface", "ModuleInterface" or ""."""

    def __init__(self, name: str, node: ast.ClassDef, file: str) -> None:
        self.name = name
        self.base = dotted_name(node.bases[0]) if node.bases else ""
        self.methods: dict[str, Function] = {}
        self.annotations: dict[str, ast.expr] = {}
        self.constants: dict[str, ast.expr] = {}
        for statement in node.body:
            match statement:
                case ast.FunctionDef():
                    self.methods[statement.name] = Function(statement, file)
                case ast.AnnAssign(target=ast.Name(id=key), value=None):
                    self.annotations[key] = statement.annotation
                case ast.AnnAssign(target=ast.Name(id=key), value=ast.expr() as value):
                    self.annotations[key], self.constants[key] = statement.annotation, value
                case ast.Assign(targets=[ast.Name(id=key)]):
                    self.constants[key] = statement.value
                case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=str(key)))]):
                    self.annotations[decoded(key)] = statement.value

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def listed(self, key: str) -> list[str] | None:
        """The names in a list such as `__parameters__`, or None if the class has no such list."""
        match self.constants.get(key):
            case ast.List(elts=items):
                return [decoded(str(item.value)) for item in items if isinstance(item, ast.Constant)]
        return None


class Code:
    """`files` has the text of each file by its module's name, such as `__torch__.models`."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self._parsed: dict[str, dict[str, ScriptClass | Function]] = {}
        self._trees: dict[bytes, ast.Module] = {}

    def find(self, name: str) -> ScriptClass | Function | None:
        module, _, last = name.rpartition(".")
        if module not in self._parsed:
            self._parsed[module] = self._definitions(module) if module in self.files else {}
        return self._parsed[module].get(last)

    def class_named(self, name: str) -> ScriptClass:
        found = self.find(name)
        if not isinstance(found, ScriptClass):
            raise FormatError(f"the archive uses the class {name[:200]!r}, which its code does not define")
        return found

    def _definitions(self, module: str) -> dict[str, ScriptClass | Function]:
        file = f"code/{module.replace('.', '/')}.py"
        found: dict[str, ScriptClass | Function] = {}
        for node in self._tree(self.files[module], file).body:
            if isinstance(node, ast.ClassDef):
                found[node.name] = ScriptClass(f"{module}.{node.name}", node, file)
            elif isinstance(node, ast.FunctionDef):
                found[node.name] = Function(node, file)
        return found

    def _tree(self, text: bytes, file: str) -> ast.Module:
        if len(text) > MAX_CODE_FILE:
            raise FormatError(f"{file!r} has {len(text):,} bytes, which is over the limit of {MAX_CODE_FILE:,}")
        if _ONE_MODULE.fullmatch(text):
            text = b"".join(_NAMED_CLASS.split(text))
        if text not in self._trees:
            self._trees[text] = _parse(text, file)
        return self._trees[text]


def _parse(text: bytes, file: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.decode())
    except (RecursionError, MemoryError):
        raise FormatError(f"the code in {file!r} is nested too deeply") from None
    except (SyntaxError, ValueError) as error:
        raise FormatError(f"the code in {file!r} is not TorchScript: {error}") from None


def dotted_name(node: ast.expr) -> str:
    """The text of `a.b.c`, or "" for an expression of another form."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *parts[::-1]]) if isinstance(node, ast.Name) else ""


def decoded(literal: str) -> str:
    """torch writes a string's UTF-8 bytes, each as an escape of its own."""
    try:
        return literal if literal.isascii() else literal.encode("latin-1").decode()
    except UnicodeError:
        return literal


def type_parts(annotation: ast.expr | None) -> tuple[str, list[ast.expr]]:
    """A type's name and its arguments, such as "Dict" and the two types in its brackets."""
    match annotation:
        case ast.Subscript(value=name, slice=ast.Tuple(elts=arguments)):
            return dotted_name(name), arguments
        case ast.Subscript(value=name, slice=argument):
            return dotted_name(name), [argument]
        case ast.Constant(value=None):
            return "NoneType", []
    return dotted_name(annotation) if annotation else "Any", []
