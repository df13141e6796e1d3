"""Activation patching on GPT-2: at which block and position does the model hold what decides its next token?

    python examples/activation_patching.py gpt2.tm [CLEAN_IDS CORRUPT_IDS]

The file is a traced `transformers.GPT2LMHeadModel`. The prompts are token ids with commas between them, and have one
length. Each cell of the table is one run on the corrupt prompt, with one block's output at one position taken from the
clean run. It shows how much of the clean answer that brings back: 0 is none, and 1 is all.
"""

import sys

import numpy as np

import tracedmodule as tm

CLEAN = "2215,5335,290,1757,1816,284,262,3650,11,1757,2921,257,4144,284"  # When Mary and John went to the store, John
CORRUPT = "2215,5335,290,1757,1816,284,262,3650,11,5335,2921,257,4144,284"  # (or Mary) gave a drink to


def prompt(text: str) -> dict[str, np.ndarray]:
    ids = np.array([[int(token) for token in text.split(",")]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def main(source: str, clean_ids: str = CLEAN, corrupt_ids: str = CORRUPT) -> None:
    model, clean, corrupt = tm.load(source), prompt(clean_ids), prompt(corrupt_ids)
    blocks = [f"transformer.h.{name}" for name, _ in model.transformer.h.named_children()]

    with tm.intervene(model, **clean) as run:
        states = {block: run[block].output.save() for block in blocks}
    best, worst = run.result.logits[0, -1], model(**corrupt).logits[0, -1]
    right, wrong = np.argmax(best - worst), np.argmin(best - worst)

    def margin(logits: np.ndarray) -> float:
        return float(logits[right] - logits[wrong])

    for block in blocks:
        cells = []
        for position in range(corrupt["input_ids"].shape[1]):
            with tm.intervene(model, **corrupt) as run:
                run[block].output[:, position] = states[block].value[:, position]
            cells.append((margin(run.result.logits[0, -1]) - margin(worst)) / (margin(best) - margin(worst)))
        print(f"{block:<18}", *(f"{cell:5.2f}" for cell in cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
