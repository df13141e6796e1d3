"""Run torch's operator samples through the tracer, or through one of torch's archives.

Once every operator has a result for the tracer, this rewrites docs/torch-ops.md. The exit status is 1 if an answer is
wrong or too few operators are right.
"""

import functools
import random
import sys
from pathlib import Path

from tests import resumable
from tests.conformance import report
from tests.conformance.routes import ROUTES
from tests.conformance.samples import OPERATORS
from tests.conformance.verdicts import OUT_OF_SCOPE, RIGHT, WRONG, judge

ROOT = Path(__file__).parents[2]
LEAST_SHARE_RIGHT = 0.93


def main():
    parser = resumable.parser("python -m tests.conformance", __doc__, ROOT / "build" / "conformance.json")
    parser.add_argument("--through", choices=ROUTES, default="trace", help="what makes the file; default: %(default)s")
    parser.add_argument("--sample", type=int, metavar="N", help="check only N operators, the same ones each time")
    options = parser.parse_args()
    for name in set(options.names) - set(OPERATORS):
        parser.error(f"torch has no samples for {name}")
    if options.through != "trace":
        options.results = options.results.with_stem(f"{options.results.stem}-{options.through}")
    names = random.Random(0).sample(sorted(OPERATORS), options.sample) if options.sample else list(OPERATORS)

    judge_by_name = functools.partial(judge, route=ROUTES[options.through])
    judge_by_name("aminmax")  # so that each process starts with what this imports
    results = resumable.run(
        names,
        judge_by_name,
        options,
        quiet=(RIGHT, *OUT_OF_SCOPE),
        stopped=lambda reason: {"verdict": WRONG, "counts": {WRONG: 1}, "reasons": {WRONG: reason}},
    )
    is_wrong = any(results[name]["verdict"] == WRONG for name in options.names or names)
    if options.names:
        return is_wrong
    print(report.headline(results))
    if options.through != "trace" or options.sample:
        return is_wrong
    (ROOT / "docs" / "torch-ops.md").write_text(report.page(results))
    return is_wrong or report.share_right(results) < LEAST_SHARE_RIGHT


sys.exit(main())
