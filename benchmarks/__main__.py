"""Print the table, and exit with 1 if a target is missed."""

import argparse
import json
import platform
import sys
from collections.abc import Iterator
from importlib import import_module, metadata

from benchmarks.measure import FOLDER, Row
from tracedmodule.utils.threads import usable_cores

# Those that need no torch go first: its objects would lengthen every garbage collection.
SECTIONS = {
    "scaling": "scaling.graphs",
    "surgery": "surgery.rows",
    "load": "files.load",
    "pt2": "archives.pt2",
    "torchscript": "startup.torchscript",
    "first-result": "startup.first_result",
    "save": "files.save",
    "memory": "files.memory",
    "calls": "calls.models",
    "frozen": "calls.frozen",
    "tracing": "tracing.against_jit",
    "layers": "calls.layers",
    "overhead": "calls.overhead",
    "loops": "loops.scanned_cell",
    "generation": "generation.rows",
    "import": "startup.imports",
    "int8": "small_weights.int8",
    "default-dtype": "small_weights.default_dtype",
}


def _rows(section: str) -> Iterator[Row]:
    """The section's rows, which are kept in a file once it has run to its end."""
    kept = FOLDER / f"{section}.json"
    if kept.exists():
        yield from (Row(*fields) for fields in json.loads(kept.read_text()))
        return
    module, function = SECTIONS[section].split(".")
    rows = []
    for row in getattr(import_module(f"benchmarks.{module}"), function)():
        rows.append(row._replace(ours=str(row.ours), peer=str(row.peer)))
        yield row
    kept.write_text(json.dumps(rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--resume", action="store_true", help="print the kept rows of sections that have finished")
    parser.add_argument("--prepare", action="store_true", help="only write the models' files, which is not timed")
    options = parser.parse_args()
    sections = options.sections or list(SECTIONS)
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    if options.prepare:
        import_module("benchmarks.models").write_files()
        import_module("benchmarks.small_weights").int8_file()
        import_module("benchmarks.small_weights").default_file()
        import_module("benchmarks.generation").original()
        return
    if not options.resume:
        for section in sections:
            (FOLDER / f"{section}.json").unlink(missing_ok=True)
    versions = [f"{name} {metadata.version(name)}" for name in ("numpy", "torch", "onnxruntime", "safetensors")]
    print(f"{usable_cores()} {platform.machine()} cores, Python {platform.python_version()}, {', '.join(versions)}\n")
    print("| Measure | Ours | Peer | Ratio | Target | Floor |\n|---|---|---|---|---|---|")
    missed = False
    for section in sections:
        for row in _rows(section):
            print(row, flush=True)
            missed |= not row.holds
    sys.exit(missed)


main()
