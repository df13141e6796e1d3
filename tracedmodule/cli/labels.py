"""A classifier's best labels, from its logits and the metadata that `trace` wrote."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np

from tracedmodule.cli import console
from tracedmodule.ops.dtypes import Array

_SHOWN = 5


def _names(metadata: Mapping[str, str], count: int) -> list[str] | None:
    """The name of each class, or None if the model is no classifier with so many."""
    if "labels" not in metadata:
        return [f"class {n}" for n in range(count)] if "Classification" in metadata.get("architecture", "") else None
    try:
        names = json.loads(metadata["labels"])
    except (ValueError, RecursionError):  # metadata is the user's, and may use this key for anything
        return None
    return list(map(str, names)) if isinstance(names, list) and len(names) == count else None


def _scores(logits: Array, problem_type: str | None) -> Array:
    """As transformers' pipelines give them."""
    if problem_type == "regression":
        return logits
    is_independent = problem_type == "multi_label_classification" or len(logits) == 1
    total = np.logaddexp(logits, 0) if is_independent else np.logaddexp.reduce(logits)
    return np.asarray(np.exp(logits - total))


def best(outputs: Mapping[str, Array], metadata: Mapping[str, str]) -> list[str]:
    """A table for each input of the batch. There is none unless the outputs have `logits[batch, classes]`."""
    logits = outputs.get("logits")
    if logits is None or logits.ndim != 2 or not (names := _names(metadata, logits.shape[1])):
        return []
    tables = []
    for row in logits.astype(np.float64):
        with np.errstate(invalid="ignore"):  # a NaN is shown as such
            scores = _scores(row, metadata.get("problem_type"))
        ranked = np.argsort(-row, kind="stable")[:_SHOWN]
        tables.append(console.table((f"{scores[index]:.4f}", names[index]) for index in ranked))
    return tables
