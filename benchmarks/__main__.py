"""Print the table, and exit with 1 if a target is missed."""

import argparse
import os
import platform
import sys
from importlib import import_module, metadata

# Those that need no torch go first: its objects would lengthen every garbage collection.
SECTIONS = {
    "scaling": "scaling.graphs",
    "surgery": "surgery.rows",
    "load": "files.load",
    "pt2": "archives.pt2",
    "first-result": "startup.first_result",
    "save": "files.save",
    "memory": "files.memory",
    "calls": "calls.models",
    "layers": "calls.layers",
    "overhead": "calls.overhead",
    "loops": "loops.scanned_cell",
    "import": "startup.imports",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; all by default")
    sections = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}")
    versions = [f"{name} {metadata.version(name)}" for name in ("numpy", "torch", "onnxruntime", "safetensors")]
    print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, {', '.join(versions)}\n")
    print("| Measure | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|")
    missed = False
    for section in sections:
        module, function = SECTIONS[section].split(".")
        for row in getattr(import_module(f"benchmarks.{module}"), function)():
            print(row, flush=True)
            missed |= not row.holds
    sys.exit(missed)


main()
