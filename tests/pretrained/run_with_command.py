"""Run the command on the files that `trace_with_command.py` saved, and compare with the original libraries' answers.

Usage: python run_with_command.py FOLDER
This needs tracedmodule with its extras text, image and audio, in an environment without torch.
"""

import argparse
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tracedmodule.runtime.comparison import difference


def fault_of(path, check):
    """How the command's answer differs from the expected one, or None."""
    name, *words = check["command"]
    output = ["-o", "vectors.npz"] if "vectors" in check else []
    command = [sys.executable, "-m", "tracedmodule", name, path.name, *words, *output]
    result = subprocess.run(command, cwd=path.parent, capture_output=True, encoding="utf-8")
    if result.returncode:
        return result.stderr.strip()
    if "vectors" in check:
        return difference(np.load(path.parent / "vectors.npz")["output"], np.float32(check["vectors"]))
    if "text" in check:
        return None if result.stdout == check["text"] + "\n" else f"it printed {result.stdout!r}"
    scores, labels = zip(*(line.split(maxsplit=1) for line in result.stdout.split("\n\n")[1].splitlines()), strict=True)
    wanted_scores, wanted_labels = zip(*check["labels"], strict=True)
    agrees = labels == wanted_labels and np.allclose(np.float64(scores), wanted_scores, rtol=0, atol=2e-4)
    return None if agrees else f"it printed {result.stdout!r}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.glob("*.tm"))
    if installed := list(filter(find_spec, ("torch", "transformers"))):
        sys.exit(f"this must run where {installed} cannot be imported")
    faults = []
    for path in paths:
        for check in json.loads(path.with_suffix(".json").read_text()):
            faults.append(fault_of(path, check))
            expected = repr(check.get("text", check.get("labels", "vectors")))
            print(f"{path.stem}: {expected}: {faults[-1] or 'the same as the original'}", flush=True)
    print(f"{faults.count(None)} of {len(faults)} checks agree, on {len(paths)} models")
    sys.exit(not faults or any(faults))
