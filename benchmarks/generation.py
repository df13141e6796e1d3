"""SmolLM2-135M-Instruct in float32, against transformers' own `generate`."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch
import transformers

import tracedmodule as tm
from benchmarks.floor import matrix_products
from benchmarks.measure import FOLDER, SPINNING, Row, faster, interleaved, within
from benchmarks.models import is_stale
from benchmarks.startup import process

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [{"role": "user", "content": "Why is the sky blue?"}]
FILE, CHECKPOINT = FOLDER / "SmolLM2.tm", FOLDER / "SmolLM2"
TOKENS, AT_A_TIME, ROUNDS = 48, 4, 7

_OURS = f"""
import sys, tracedmodule as tm
assert next(tm.stream(tm.load(sys.argv[1]), {CHAT})) == sys.argv[2]
"""
_THEIRS = f"""
import sys, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
inputs = tokenizer.apply_chat_template({CHAT}, add_generation_prompt=True, return_tensors="pt")
assert tokenizer.decode(model.generate(**inputs, max_new_tokens=1)[0, -1]) == sys.argv[2]
"""


@functools.cache
def original() -> tuple[transformers.PreTrainedModel, transformers.PreTrainedTokenizerBase]:
    """The model and its tokenizer. Both sides get a file of its weights in float32."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    if not CHECKPOINT.exists():
        model.save_pretrained(CHECKPOINT)
        tokenizer.save_pretrained(CHECKPOINT)
    if is_stale(FILE):
        tm.save(tm.trace_generation(model, tokenizer), FILE)
    return model, tokenizer


def _steps_around(module: tm.TracedModule, position: int) -> Callable[[], object]:
    """An action that takes the next few steps of a generation, whose timed rounds have `position` in their middle."""
    count = AT_A_TIME * (ROUNDS + 1)
    prompt = np.random.default_rng(0).integers(100, 20000, (1, position - count // 2 - AT_A_TIME // 2))
    steps = tm.stream(module, input_ids=prompt, max_new_tokens=count + 1, min_new_tokens=count + 1)
    next(steps)
    return lambda: list(itertools.islice(steps, AT_A_TIME))


def rows() -> Iterator[Row]:
    model, tokenizer = original()
    module = tm.load(FILE)
    inputs = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    keywords = {**inputs, "max_new_tokens": TOKENS, "min_new_tokens": TOKENS}
    ours, theirs = functools.partial(tm.generate, module, **keywords), functools.partial(model.generate, **keywords)
    expected = theirs().numpy()
    np.testing.assert_array_equal(ours(), expected)
    times = interleaved(ours, theirs, matrix_products(ours), rounds=3, gap=SPINNING)
    own, peer, floor = (time._replace(median=time.median / TOKENS) for time in times)
    yield within("A token, against transformers: SmolLM2", own, peer, 0.8, floor)

    times = interleaved(_steps_around(module, 1000), _steps_around(module, 50), rounds=ROUNDS)
    per_token = [time._replace(median=time.median / AT_A_TIME) for time in times]
    yield within("Token 1,000, against token 50: SmolLM2", *per_token, 1.5)

    first = tokenizer.decode(expected[0, -TOKENS])
    times = interleaved(process(_OURS, FILE, first), process(_THEIRS, CHECKPOINT, first), rounds=3)
    yield faster("New process to first token, against transformers: SmolLM2", *times, 5)
