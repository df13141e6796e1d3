"""Run the files that `trace_models.py` saved, and compare with torch's answers. This needs only tracedmodule.

Usage: python run_models.py FOLDER
"""

import argparse
import pickle
import sys
from pathlib import Path

import numpy as np

import tracedmodule as tm
from tracedmodule.runtime.comparison import difference


def generate(model, tokens, length):
    while tokens.shape[1] < length:
        logits = model(input_ids=tokens, attention_mask=np.ones_like(tokens)).logits
        tokens = np.concatenate([tokens, logits[:, -1:].argmax(-1)], axis=1)
    return tokens


def outcomes(path):
    """Each check of one file, with how it went wrong or None."""
    model, expected = tm.load(path), pickle.loads(path.with_suffix(".runs").read_bytes())
    for inputs, want in expected["runs"]:
        got = {key: value for key, value in model(**inputs).items() if value is not None}
        yield " ".join(f"{name}{list(array.shape)}" for name, array in inputs.items()), difference(got, want)
    if greedy := expected["greedy"]:
        got = generate(model, greedy["prompt"], greedy["tokens"].shape[1])
        yield f"greedy text {greedy['text']!r}", difference(got, greedy["tokens"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.glob("*.tm"))
    faults = []
    for path in paths:
        for check, fault in outcomes(path):
            print(f"{path.stem}: {check}: {fault or 'the same as torch'}", flush=True)
            faults.append(fault)
    if imported := {"torch", "transformers"} & sys.modules.keys():
        sys.exit(f"running the files imported {sorted(imported)}")
    print(f"{faults.count(None)} of {len(faults)} checks agree, on {len(paths)} models")
    sys.exit(not faults or any(faults))
