"""The docs' page of supported torch operators, from the verdicts of a full run."""

import collections
import textwrap

import torch

from tests.conformance.verdicts import (
    GUARDED,
    OUT_OF_SCOPE,
    RANDOM,
    REFUSED,
    RIGHT,
    SPARSE,
    TIED,
    UNDEFINED,
    VARIED_SAMPLES,
    WRONG,
)

_MEANINGS = {
    RIGHT: "Every sample gives torch's answer, at other sizes too",
    TIED: "The values are torch's; among equal values, the indices may not be",
    GUARDED: "Every sample is right, but some other sizes or values raise one of our errors",
    REFUSED: "Some or all samples raise one of our errors, and the rest are right",
    WRONG: "A sample gives another answer, or an error that is not ours",
    RANDOM: "A sample draws random numbers, which tracing refuses",
    UNDEFINED: "The result is memory that the arguments do not decide, so it is not compared",
    SPARSE: "A sample takes or gives a sparse tensor",
}

_PAGE = """\
# Torch operators

<!-- `make conformance` writes this page from tests/conformance/report.py. -->

{headline}

| Verdict | Meaning | Operators | Samples |
|---|---|--:|--:|
{totals}

The last three verdicts are outside that share. An operator with one of them still counts as wrong if any sample is.

## Method

`make conformance` reads `op_db`, torch's own operator samples, from the installed torch {version}, in float32 and
int64 on the CPU. A variant, such as `div.floor_rounding`, counts as an operator. Each sample is traced with the replay
check off, so that replay cannot turn a wrong answer into a refusal. The model is then saved, loaded and run on NumPy.
Shapes, dtypes, integers and non-finite values must be torch's, and floats must have
`max|a - b| <= 1e-4 * max(1, max|b|)`.

Up to {varied} samples of each operator are traced alone, with dynamic sizes. Each file also runs on other values, and
on larger and smaller tensors, wherever torch takes them. It may refuse only where a size changes to or from 0 or 1, two
sizes become equal, the number of results changes, or torch's answer is not finite. A variation is left out if torch's
own answer moves by a tenth of the tolerance in float64. The other samples are traced many at a time, with static sizes.
An operator that writes to an argument gets a copy, which is compared too.

`python -m tests.conformance --through torchscript`, or `pt2`, sends the samples through torch's archives and `tm.load`.

## Where results can differ

| Case | torch | Here |
|---|---|---|
| Indices of equal values in `topk`, `kthvalue`, `mode` and an unstable `sort` | Unspecified | A stable sort's |
| The index that `nanmedian` gives for a row of NaN | Unspecified | The middle one |
| `topk(sorted=False)` | Any order | Sorted |
| `empty` and its relatives | Whatever memory held | Zeros |
| An integer divided by zero | Raises | 0 |
| A singular matrix in `inv_ex` or `solve_triangular`, and the like | A status or infinities | Raises |
| float16 and bfloat16 | Some kernels round at every step | Computed in float32, rounded once |

The replay check refuses a model whose example shows such a difference.

## Operators
{lists}"""


def _names_by_verdict(results):
    names = collections.defaultdict(list)
    for name in sorted(results):
        names[results[name]["verdict"]].append(name)
    return names


def _in_scope(results):
    return sum(result["verdict"] not in OUT_OF_SCOPE for result in results.values())


def share_right(results):
    return len(_names_by_verdict(results)[RIGHT]) / _in_scope(results)


def headline(results):
    names = _names_by_verdict(results)
    return (
        f"Of the {_in_scope(results)} operators in torch's test suite that are deterministic and dense, "
        f"**{len(names[RIGHT])} ({share_right(results):.1%})** give torch's answer on every sample, and at other "
        f"sizes. {len(names[TIED])} differ only in the order of ties, {len(names[GUARDED])} refuse some other sizes or "
        f"values, {len(names[REFUSED])} refuse a sample, and {len(names[WRONG])} are silently wrong."
    )


def page(results):
    names = _names_by_verdict(results)
    samples = sum((collections.Counter(result["counts"]) for result in results.values()), collections.Counter())
    totals = [f"| {v} | {meaning} | {len(names[v])} | {samples[v]:,} |" for v, meaning in _MEANINGS.items()]
    lists = [_section(verdict, names[verdict], results) for verdict in _MEANINGS if names[verdict]]
    return _PAGE.format(
        headline=_wrapped(headline(results)),
        totals="\n".join(totals),
        version=torch.__version__.partition("+")[0],
        varied=VARIED_SAMPLES,
        lists="".join(lists),
    )


def _section(verdict, names, results):
    entries = ", ".join(_entry(name, results[name]["counts"]) for name in names)
    return f"\n### {verdict.capitalize()}\n\n{_wrapped(entries)}\n"


def _entry(name, counts):
    is_mixed = RIGHT in counts and len(counts) > 1
    return f"`{name}`" + (f" ({counts[RIGHT]}/{sum(counts.values())} right)" if is_mixed else "")


def _wrapped(text):
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)
