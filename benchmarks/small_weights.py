"""Generating with SmolLM2 when its weights are int8, and when no dtype is chosen."""

import functools
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import transformers

import tracedmodule as tm
from benchmarks import generation
from benchmarks.floor import matrix_products
from benchmarks.generation import CHAT, NAME, original
from benchmarks.measure import FOLDER, SPINNING, Row, Timing, interleaved, within
from benchmarks.models import is_stale

_INT8, _DEFAULT = FOLDER / "SmolLM2-int8.tm", FOLDER / "SmolLM2-default.tm"
_TOKENS = 32

# VmHWM counts the mapped weights too. Unlike `ru_maxrss`, it does not start at the parent's peak.
_PEAK = """
import re, sys, numpy
{}
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024)
"""
_GENERATE = "import tracedmodule as tm; tm.generate(tm.load(sys.argv[1]), {}, max_new_tokens={})"


def int8_file() -> Path:
    original()
    if is_stale(_INT8):
        tm.save(tm.quantize(tm.load(generation.FILE), "int8"), _INT8)
    return _INT8


def default_file() -> Path:
    if is_stale(_DEFAULT):
        subprocess.run([sys.executable, "-m", "tracedmodule", "trace", NAME, "-o", _DEFAULT], check=True)
    return _DEFAULT


@functools.cache
def _by_default() -> transformers.PreTrainedModel:
    """In the checkpoint's own dtype, which is bfloat16."""
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype="auto").eval()


def _per_token(*actions: Callable[[], object]) -> list[Timing]:
    timings = interleaved(*actions, rounds=3, gap=SPINNING)
    return [timing._replace(median=timing.median / _TOKENS) for timing in timings]


def _peak(code: str) -> int:
    return int(subprocess.check_output([sys.executable, "-c", _PEAK.format(code), _INT8]))


def _memory(given: str, prompt: str, at_most: float | None) -> Row:
    extra, size = _peak(_GENERATE.format(prompt, _TOKENS)) - _peak(""), _INT8.stat().st_size
    return Row(
        f"Peak memory to generate with int8 from {given}, above an empty NumPy process: SmolLM2",
        f"{extra / 1e6:.0f} MB",
        f"a file of {size / 1e6:.0f} MB",
        f"{extra / size:.2f}x the file",
        f"at most {at_most}x" if at_most else "none",
        not at_most or extra <= at_most * size,
    )


def _keywords() -> dict[str, object]:
    inputs = original()[1].apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    return {**inputs, "max_new_tokens": _TOKENS, "min_new_tokens": _TOKENS}


def _generating(path: Path, backend: str = "numpy") -> Callable[[], object]:
    return functools.partial(tm.generate, tm.load(path, backend=backend), **_keywords())


def int8() -> Iterator[Row]:
    frozen, on_numpy = _generating(int8_file(), "onnxruntime-frozen"), _generating(int8_file())
    assert (frozen() == on_numpy()).all()
    frozen, on_numpy, float32 = _per_token(frozen, on_numpy, _generating(generation.FILE))
    yield within("A token with int8 on `onnxruntime-frozen`, against float32 on NumPy: SmolLM2", frozen, float32, 1)
    yield within("A token with int8 on NumPy, against float32 on NumPy: SmolLM2", on_numpy, float32, None)
    yield _memory("token ids", f"input_ids=numpy.array({_keywords()['input_ids'].tolist()})", 1.5)
    yield _memory("text, with its tokenizer", str(CHAT), None)


def default_dtype() -> Iterator[Row]:
    ours, theirs = _generating(default_file()), functools.partial(_by_default().generate, **_keywords())
    ours, theirs, floor = _per_token(ours, theirs, matrix_products(ours))
    dtype = next(iter(tm.load(_DEFAULT).state_dict().values())).dtype
    measure = f"A token as the command traces by default ({dtype}), against transformers' default: SmolLM2"
    yield within(measure, ours, theirs, 1, floor)
