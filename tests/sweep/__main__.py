"""Trace every architecture of transformers and 30 of timm, and run each one's file at other sizes.

Once every model has a result, this rewrites docs/torch-models.md. The exit status is 1 if an answer is wrong or too few
models agree.
"""

import os
import random
import sys
import warnings
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # some default configs name a backbone to download

import transformers

from tests import resumable
from tests.sweep import report, timm_models
from tests.sweep.examples import input_maker
from tests.sweep.tiny_models import NotBuilt, architectures, tiny_model
from tests.sweep.verdicts import AGREES, NOT_BUILT, STOPPED, WRONG, judge

ROOT = Path(__file__).parents[2]
LEAST_SHARE = 0.9
ARCHITECTURES = architectures()


def judge_by_name(name):
    if name.startswith(report.TIMM):
        return judge(*timm_models.timm_model(name.removeprefix(report.TIMM))) | {"kind": "image"}
    try:
        model, (kind, make_inputs) = tiny_model(name, ARCHITECTURES[name], input_maker)
    except NotBuilt as error:
        return {"verdict": NOT_BUILT, "reason": str(error)[:300]}
    return judge(model, make_inputs) | {"kind": kind}


def main():
    parser = resumable.parser("python -m tests.sweep", __doc__, ROOT / "build" / "sweep.json")
    options = parser.parse_args()
    names = [*ARCHITECTURES, *(report.TIMM + name for name in timm_models.NAMES)]
    for name in set(options.names) - set(names):
        parser.error(f"there is no model {name}")

    random.Random(0).shuffle(names)  # so that the results of a run that is cut short are a fair sample

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    judge_by_name("llama")  # so that each process starts with what this imports
    results = resumable.run(
        names,
        judge_by_name,
        options,
        quiet=(AGREES, NOT_BUILT),
        stopped=lambda reason: {"verdict": STOPPED, "reason": reason},
    )
    if options.names:
        return any(results[name]["verdict"] == WRONG for name in options.names)
    (ROOT / "docs" / "torch-models.md").write_text(report.page(results))
    print(report.headline(results))
    return any(result["verdict"] == WRONG for result in results.values()) or report.share(results) < LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main())
