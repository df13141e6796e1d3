"""Run torch's operator samples: `python -m tests.conformance`, or with names, only those operators.

A full run rewrites docs/torch-ops.md. The exit status is 1 if an answer is wrong or too few operators are right.
"""

import argparse
import functools
import gc
import json
import sys
from pathlib import Path

from torch._export import utils as export_utils

from tests.conformance import report
from tests.conformance.samples import OPERATORS
from tests.conformance.verdicts import RIGHT, WRONG, judge, summary

PAGE = Path(__file__).parents[2] / "docs" / "torch-ops.md"
LEAST_SHARE_RIGHT = 0.8


def _speed_up_exports():
    """Much of a small export goes on collecting garbage among torch's modules, and on listing its ops anew."""
    gc.freeze()
    gc.set_threshold(50_000)
    export_utils._materialize_cpp_cia_ops = functools.cache(export_utils._materialize_cpp_cia_ops)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("names", nargs="*", help="operators, such as topk or nn.functional.conv2d")
    parser.add_argument("--resume", type=Path, metavar="FILE", help="keep verdicts here, and skip those that it has")
    options = parser.parse_args()
    for name in set(options.names) - set(OPERATORS):
        parser.error(f"torch has no samples for {name}")

    _speed_up_exports()
    results = json.loads(options.resume.read_text()) if options.resume and options.resume.exists() else {}
    for name in options.names or [name for name in OPERATORS if name not in results]:
        results[name] = judge(name)
        if options.names or summary(results[name]["counts"]) != RIGHT:
            print(name, results[name], flush=True)
        if options.resume:
            options.resume.write_text(json.dumps(results))

    verdicts = {name: summary(result["counts"]) for name, result in results.items()}
    if options.names:
        return WRONG in map(verdicts.get, options.names)
    PAGE.write_text(report.page(results))
    print(report.headline(results))
    return WRONG in verdicts.values() or report.share_right(results) < LEAST_SHARE_RIGHT


sys.exit(main())
