"""The text that `inspect`, `verify` and `run` print."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracedmodule.cli.arrays import portable
from tracedmodule.cli.console import counted, escaped, in_bytes, table
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of, named_modules
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import type_of
from tracedmodule.viewer.description import assumption

_LONGEST_VALUE = 200  # of metadata; --json has all of it


def summary(info: Mapping[str, Any]) -> str:
    """What `tm.inspect` found, in sections. An empty one is left out."""
    whole = info["modules"][0]
    written = f"tm {info['format_version']}, written by {info['writer']}" if info["format"] == "tm" else info["format"]
    stored = f", quantised to {info['quantization']['weights']}" if info["quantization"] else ""
    sections: dict[str, Sequence[Sequence[str]]] = {
        escaped(info["name"]): [
            ("format", written),
            ("size", in_bytes(info["file_bytes"])),
            ("weights", f"{counted(whole['elements'], 'element')}, {in_bytes(whole['bytes'])}{stored}"),
            ("graphs", counted(info["exprs"], "Expr")),
            ("self-test", counted(info["examples"], "example")),
        ],
        "Methods, which get their graphs from calls": [
            (f"{name}({', '.join(names)})",) for name, names in info["methods"].items()
        ],
        "Signatures": [(signature["sizes"]["text"],) for signature in info["signatures"]],
        "State": [(entry["path"], entry["present"], f"at first {entry['first']}") for entry in info["state"]],
        "Metadata": [(key, _shortened(value)) for key, value in info["metadata"].items()],
        "Assets": [(name, in_bytes(size)) for name, size in info["assets"].items()],
        "Guards": [(assumption(guard),) for guard in info["guards"]],
        "Assumed on evidence, without a guard": [(note,) for note in info["notes"]],
        "Needs this code registered": [(n["kind"], n["name"], f"version {n['version']}") for n in info["needs"]],
        "Not supported, so it cannot run": [(call,) for call in info["unsupported"]],
        "Ops and layers": [
            (name, f"version {use['version']}", f"{use['count']:>7,}")
            for name, use in (*info["ops"].items(), *info["layers"].items())
        ],
        "Modules": _tree(info["modules"]),
    }
    return "\n\n".join(f"{title}\n{table(rows, '  ')}" for title, rows in sections.items() if rows)


def _shortened(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}... ({len(value):,} characters)"


class _Branch:
    """A module under its name in its parent."""

    def __init__(self, name: str, module: Mapping[str, Any]) -> None:
        self.name, self.module = name, module
        self.children: list[_Branch] = []

    def outline(self) -> Any:
        """What two modules have in common if one is a repeat of the other."""
        children = [(child.name, child.outline()) for child in self.children]
        return self.module["type"], self.module["weights"], children

    def rows(self, name: str, depth: int) -> list[tuple[str, str, str]]:
        """This module and those below it. A run of numbered siblings that are alike is shown once."""
        size = self.module["bytes"]
        rows = [("  " * depth + name, self.module["type"], f"{in_bytes(size):>9}" if size else "")]
        runs: list[list[_Branch]] = []
        for child in self.children:
            if runs and runs[-1][-1].is_repeated_by(child):
                runs[-1].append(child)
            else:
                runs.append([child])
        for first, *rest in runs:
            label = f"{first.name} to {rest[-1].name} (each)" if rest else first.name
            rows += first.rows(label, depth + 1)
        return rows

    def is_repeated_by(self, other: _Branch) -> bool:
        stems = {re.sub(r"\d+$", "#", branch.name) for branch in (self, other)}
        return len(stems) == 1 and self.outline() == other.outline()


def _tree(modules: Sequence[Mapping[str, Any]]) -> list[tuple[str, str, str]]:
    """Rows for modules that are listed parents first."""
    root = _Branch("", modules[0])
    parents = [("", root)]  # each with the start of its children's paths
    for module in modules[1:]:
        while not module["path"].startswith(parents[-1][0]):
            parents.pop()
        prefix, parent = parents[-1]
        parent.children.append(_Branch(module["path"].removeprefix(prefix), module))
        parents.append((f"{module['path']}.", parent.children[-1]))
    return root.rows("(top)", 0) if root.children else []


def graphs(model: Owner) -> list[str]:
    """The text of every graph: the module tree's from the top down, then those of modules in Constants."""
    modules = {id(module): module for _, module in named_modules(model)} | {id(m): m for m in all_modules(model)}
    return [str(graph) for module in modules.values() for graph in graphs_of(module)]


def checks(info: Mapping[str, Any]) -> str:
    """What `tm.verify` was able to check."""
    if info["format"] != "tm":
        return "it loads; this format has no digests or examples"
    return f"digests, and {counted(info['examples'], 'example')}" if info["examples"] else "digests; it has no examples"


def outputs(named: Mapping[str, Array]) -> str:
    return table((name, str(type_of(array)), _preview(portable(array))) for name, array in named.items())


def _preview(array: Array) -> str:
    """The first and last few values."""
    return np.array2string(array.reshape(-1), max_line_width=1000, precision=4, threshold=6, separator=", ")
