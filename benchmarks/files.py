"""Loading and saving, in a process that has imported everything."""

import os
import subprocess
import sys
from collections.abc import Iterator

import safetensors.numpy
import torch

import tracedmodule as tm
from benchmarks.measure import FOLDER, Row, faster, interleaved, within
from benchmarks.models import GPT2, PRETRAINED, Subject

_PEAK = """
import re, sys, threading, time, tracedmodule as tm
def private():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
load, save = tm.load, tm.save
action = lambda: load(sys.argv[2])
if sys.argv[1] == "save":
    model = load(sys.argv[2], mmap=False)
    action = lambda: save(model, sys.argv[3])
seen, results = [private()], []
thread = threading.Thread(target=lambda: results.append(action()))
thread.start()
while thread.is_alive():
    seen.append(private())
    time.sleep(0.001)
print(max(*seen, private()) - seen[0])
"""


def _load(subject: Subject) -> Iterator[Row]:
    own, archive = subject.path("tm"), subject.path("pt2")
    subject.check(tm.load(own)(*subject.inputs))
    with torch.no_grad():
        subject.check(torch.export.load(archive).module()(*subject.tensors))
    ours, exported = interleaved(lambda: tm.load(own), lambda: torch.export.load(archive).module())
    yield faster(f"Load, against torch.export: {subject.name}", ours, exported, 35)
    if subject is GPT2:
        weights = subject.path("safetensors")
        timings = interleaved(lambda: tm.load(own), lambda: safetensors.numpy.load_file(weights))
        yield faster(f"Load, against safetensors: {subject.name}", *timings, 2)


def _save(subject: Subject) -> Row:
    model = tm.load(subject.path("tm"), mmap=False)
    weights, ours, theirs = model.state_dict(), FOLDER / "saved.tm", FOLDER / "saved.safetensors"

    def save_bare() -> None:
        safetensors.numpy.save_file(weights, theirs)
        with theirs.open("rb") as file:
            os.fsync(file.fileno())

    timings = interleaved(lambda: tm.save(model, ours), save_bare)
    return within(f"Save and sync, against safetensors: {subject.name}", *timings, 1.3)


def _memory(subject: Subject, action: str) -> Row:
    command = [sys.executable, "-c", _PEAK, action, str(subject.path("tm")), str(FOLDER / "saved.tm")]
    extra, size = int(subprocess.check_output(command)), subject.path("tm").stat().st_size
    sizes = f"{extra / 1e6:.1f} MB", f"a file of {size / 1e6:.0f} MB"
    measure = f"Extra private memory to {action}: {subject.name}"
    return Row(measure, *sizes, f"{extra / size:.1%}", "at most 10%", extra <= size / 10)


def load() -> Iterator[Row]:
    for subject in PRETRAINED:
        yield from _load(subject)


def save() -> Iterator[Row]:
    yield from map(_save, PRETRAINED)


def memory() -> Iterator[Row]:
    yield from (_memory(GPT2, action) for action in ("load", "save"))
