"""Trace the generation of every architecture of transformers that has one, and compare its file's tokens.

Once every model has a result, this rewrites docs/generation-models.md. The exit status is 1 if a model gives other
tokens, or too few agree.
"""

import collections
import os
import random
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import numpy as np
import torch
import transformers

import tracedmodule as tm
from tests import resumable
from tests.sweep.examples import TRACED, Sizes, input_maker
from tests.sweep.report import wrapped
from tests.sweep.tiny_configs import FIRST_SPECIAL_TOKEN
from tests.sweep.tiny_models import NotBuilt, architectures, tiny_model
from tests.sweep.verdicts import AGREES, GUARDED, NOT_BUILT, REFUSED, STOPPED, WRONG, failure

ROOT = Path(__file__).parents[2]
LEAST_SHARE = 0.85
UNCACHED = "agrees without a cache"
ARCHITECTURES = architectures(
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES",
    "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES",
)
CASES = (
    (Sizes(1, 1, 0), {"max_new_tokens": 20}),
    (Sizes(1, 12, 0), {"max_new_tokens": 8, "repetition_penalty": 1.5, "no_repeat_ngram_size": 2}),
    (Sizes(3, 9, 4), {"max_new_tokens": 8, "min_new_tokens": 2, "eos_token_id": list(range(4, 30))}),
    (Sizes(2, 5, 2), {"max_new_tokens": 6, "num_beams": 3}),
)
_MEANINGS = {
    AGREES: "Gives transformers' tokens in every case",
    UNCACHED: "So does this, but tracing warns that each step reads the whole text again",
    GUARDED: "Traces, and raises a `GuardError` in some of the cases",
    REFUSED: "Tracing raises a `TraceError`",
    STOPPED: "Passed the limit on time or memory",
    WRONG: "Gives other tokens, or an error that is not ours",
}
_PAGE = """\
# Models that generate

<!-- `make sweep-generation` writes this page from tests/sweep/generators.py. -->

{headline}

| Verdict | Meaning | Count |
|---|---|--:|
{totals}

## Method

`make sweep-generation` takes every model type that has an auto class for causal, sequence-to-sequence, speech or
image-to-text generation in transformers {transformers}, and builds it tiny as [the sweep of models](torch-models.md)
does. A decoder that can also see images is given text alone. Each model goes through `tm.trace_generation` with torch
{torch}, and is saved and loaded.

The file then generates beside the original model in four cases, and every token must be the same: 20 tokens from a
prompt of one, a prompt of 12 with two penalties, a padded batch of 3 whose rows end at different times, and a padded
batch of 2 with 3 beams. A case that transformers itself cannot run is left out. A model is *not built*, and is outside
the count, if no shrunken config gives one that generates tokens in transformers.

## Models
{lists}"""


def _prompt_maker(model):
    """A function from `Sizes` to what `generate` takes. Raises unless the model generates tokens from that."""
    config = model.generation_config
    config.do_sample = False
    if model.config.is_encoder_decoder and config.decoder_start_token_id is None and config.bos_token_id is None:
        config.decoder_start_token_id = 0
    make = _text_maker(model) if model.main_input_name == "input_ids" else _signal_maker(model)
    tokens = model.generate(**make(TRACED), max_new_tokens=3)
    if tokens.dim() != 2 or tokens.is_floating_point():
        raise TypeError("it generates something other than a row of tokens")
    return make


def _text_maker(model):
    def make(sizes):
        torch.manual_seed(sizes.tokens)
        limit = min(model.config.get_text_config().vocab_size, FIRST_SPECIAL_TOKEN // 2)
        ids = torch.randint(4, limit, (sizes.batch, sizes.tokens))
        mask = torch.ones_like(ids)
        mask[-1, : sizes.padding] = 0
        return {"input_ids": ids, "attention_mask": mask.flip(1) if model.config.is_encoder_decoder else mask}

    return make


def _signal_maker(model):
    _, make = input_maker(model)

    def without_text(sizes):
        inputs = make(sizes._replace(tokens=sizes.tokens + 4))
        return {name: value for name, value in inputs.items() if name != "decoder_input_ids"}

    return without_text


def judge(name):
    try:
        model, make_prompt = tiny_model(name, ARCHITECTURES[name], _prompt_maker)
    except NotBuilt as error:
        return {"verdict": NOT_BUILT, "reason": str(error)[:300]}
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            loaded = tm.loads(tm.dumps(tm.trace_generation(model)))
    except Exception as error:
        return failure(error, REFUSED)
    found = [problem for sizes, settings in CASES if (problem := _compare(model, loaded, make_prompt(sizes), settings))]
    found += [{"verdict": UNCACHED, "reason": str(w.message)} for w in caught if "whole text" in str(w.message)]
    return next((problem for problem in found if problem["verdict"] == WRONG), next(iter(found), {"verdict": AGREES}))


def _compare(model, loaded, inputs, settings):
    try:
        expected = model.generate(**inputs, **settings).numpy()
    except Exception:  # transformers does not have this case for this model
        return None
    try:
        tokens = tm.generate(loaded, **inputs, **settings)
    except Exception as error:
        return failure(error, GUARDED)
    if np.array_equal(tokens, expected):
        return None
    return {"verdict": WRONG, "reason": f"{list(settings)} gives {tokens.tolist()}, not {expected.tolist()}"}


def write_page(results):
    """Gives whether the results meet the targets."""
    names = collections.defaultdict(list)
    for name in ARCHITECTURES:
        names[results[name]["verdict"]].append(f"`{name}`")
    built, agreeing = sum(len(names[verdict]) for verdict in _MEANINGS), len(names[AGREES]) + len(names[UNCACHED])
    headline = (
        f"Of {built} generating architectures of transformers that were built tiny, **{agreeing} "
        f"({agreeing / built:.1%})** give transformers' own tokens. {len(names[WRONG])} give other tokens."
    )
    totals = [f"| {verdict} | {meaning} | {len(names[verdict])} |" for verdict, meaning in _MEANINGS.items()]
    verdicts = [verdict for verdict in (*reversed(_MEANINGS), NOT_BUILT) if names[verdict]]
    lists = [f"\n### {verdict.capitalize()}\n\n{wrapped(', '.join(names[verdict]))}\n" for verdict in verdicts]
    versions = {package: version(package).partition("+")[0] for package in ("torch", "transformers")}
    page = _PAGE.format(headline=wrapped(headline), totals="\n".join(totals), lists="".join(lists), **versions)
    (ROOT / "docs" / "generation-models.md").write_text(page)
    print(headline)
    return not names[WRONG] and agreeing / built >= LEAST_SHARE


def main():
    parser = resumable.parser("python -m tests.sweep.generators", __doc__, ROOT / "build" / "generators.json")
    options = parser.parse_args()
    for name in set(options.names) - set(ARCHITECTURES):
        parser.error(f"there is no model {name}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    judge("llama")  # so that each process starts with what this imports
    results = resumable.run(
        random.Random(0).sample(list(ARCHITECTURES), len(ARCHITECTURES)),  # so that any first part is a fair sample
        judge,
        options,
        quiet=(AGREES, NOT_BUILT),
        stopped=lambda reason: {"verdict": STOPPED, "reason": reason},
    )
    if options.names:
        return any(results[name]["verdict"] == WRONG for name in options.names)
    return not write_page(results)


if __name__ == "__main__":
    sys.exit(main())
