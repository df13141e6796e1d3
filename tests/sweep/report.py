"""The docs' page of swept models, from the verdicts of a full run."""

import collections
import textwrap
from importlib.metadata import version

from tests.sweep.verdicts import AGREES, GUARDED, NOT_BUILT, ONE_SIZE, REFUSED, ROUNDING, STOPPED, WRONG

TIMM = "timm/"
_KINDS = ("text", "image", "audio", "text and image")
_MEANINGS = {
    AGREES: "Gives the original model's answer at every size",
    ONE_SIZE: "Agrees too, but for a `GuardError` on the images of another size, for which the model's code branches",
    GUARDED: "Traces, and raises a `GuardError` for another batch size, length or mask",
    ROUNDING: "Is off, where torch's answer moves in float64 too: by a quarter of the tolerance, or both by over 1%",
    REFUSED: "Tracing raises a `TraceError`",
    STOPPED: "Passed the limit on time or memory",
    WRONG: "Gives another answer, or an error that is not ours",
}

_PAGE = """\
# Torch models

<!-- `make sweep` writes this page from tests/sweep/report.py. -->

{headline}

| Verdict | Meaning | Text | Image | Audio | Text and image | All | timm |
|---|---|--:|--:|--:|--:|--:|--:|
{totals}

## Method

`make sweep` takes every model type in the auto classes of transformers {transformers}, with the class that `AutoModel`
gives if there is one. It shrinks the default config to about two layers, and draws weights large enough for each layer
to show in the result. A model that reads text and images gets both where one plain image will do, and otherwise text
alone. The models of timm {timm} have their full size, and take images of 128 pixels
a side unless their size is fixed.

Each model is traced once with torch {torch}, on a batch of 2 with padding, and then saved and loaded. The file runs on
NumPy beside the original model, on the example and on four other inputs: a batch of 1, a longer one that is padded on
the left, a shorter one with no padding, and a batch of 4 with images of another size if the model takes those. Shapes,
dtypes, integers and non-finite values must be equal, and floats must have `max|a - b| <= 1e-4 * max(1, max|b|)`.

A model is *not built*, and is outside the count, if no shrunken config gives one that runs in torch itself on plain
text, images or audio. Most of those take other inputs, such as time series, or need another package.

## Models
{lists}"""


def _names_by_verdict(results, *, of_timm):
    names = collections.defaultdict(list)
    for name in sorted(results):
        if name.startswith(TIMM) == of_timm:
            names[results[name]["verdict"]].append(name)
    return names


def _built(names):
    return sum(len(names[verdict]) for verdict in _MEANINGS)


def _agreeing(names):
    return len(names[AGREES]) + len(names[ONE_SIZE])


def share(results):
    names = _names_by_verdict(results, of_timm=False)
    return _agreeing(names) / _built(names)


def headline(results):
    names, of_timm = (_names_by_verdict(results, of_timm=of_timm) for of_timm in (False, True))
    return (
        f"Of the {_built(names)} architectures of transformers that can be built tiny, **{_agreeing(names)} "
        f"({share(results):.1%})** trace and agree with the original model at other batch sizes, lengths and masks. "
        f"So do **{_agreeing(of_timm)} of {_built(of_timm)}** families of timm. Of those, {len(names[ONE_SIZE])} and "
        f"{len(of_timm[ONE_SIZE])} need another trace for images of another size. "
        f"{len(names[WRONG]) + len(of_timm[WRONG])} are silently wrong."
    )


def page(results):
    names, of_timm = (_names_by_verdict(results, of_timm=of_timm) for of_timm in (False, True))
    totals, lists = [], []
    for verdict, meaning in _MEANINGS.items():
        kinds = collections.Counter(results[name].get("kind") for name in names[verdict])
        counts = [*(kinds[kind] for kind in _KINDS), len(names[verdict]), len(of_timm[verdict])]
        totals.append(f"| {' | '.join(map(str, [verdict, meaning, *counts]))} |")
    for verdict in (*reversed(_MEANINGS), NOT_BUILT):
        if entries := ", ".join(f"`{name}`" for name in names[verdict] + of_timm[verdict]):
            lists.append(f"\n### {verdict.capitalize()}\n\n{wrapped(entries)}\n")
    versions = {package: version(package).partition("+")[0] for package in ("torch", "transformers", "timm")}
    return _PAGE.format(headline=wrapped(headline(results)), totals="\n".join(totals), lists="".join(lists), **versions)


def wrapped(text):
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)
