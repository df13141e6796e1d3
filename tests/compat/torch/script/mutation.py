"""Archives with code of our own, and ways to change them. This needs no torch."""

import contextlib
import io
import itertools
import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import tracedmodule as tm
from tests.compat.torch import archives
from tests.compat.torch.archives import entries_of, zipped
from tracedmodule.backends.plan import Plan
from tracedmodule.compat.torch.script.recorder import _ExampleRun

FOLDER = Path(__file__).parents[4] / "fixtures/torchscript"
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.]+|\S')
_WORDS = b"None True 0 -1 2 64 99999999999 1e308 nan [] () {} self x CONSTANTS.c0 __class__ torch.add_ eval".split()


def with_code(body, version=b"3", debug=None):
    """An archive of a function of `x` with this body."""
    entries = {name.partition("/")[2]: data for name, data in entries_of(FOLDER / "function.pt").items()}
    entries = {name: data for name, data in entries.items() if name in ("data.pkl", "constants.pkl")}
    head = "class PlaceholderModule(Module):\n  def forward(self: __torch__.PlaceholderModule, x: Tensor) -> Tensor:\n"
    entries |= {"version": version, "code/__torch__.py": head + "".join(f"    {x}\n" for x in body.splitlines())}
    entries |= {"code/__torch__.py.debug_pkl": debug} if debug else {}
    return zipped({f"archive/{name}": data for name, data in entries.items()})


def _mutate_code(code, chooser):
    """One line is repeated elsewhere, or one token becomes another."""
    if chooser.random() < 0.25:
        lines = code.split(b"\n")
        at = chooser.randrange(len(lines))
        indent = lines[at][: -len(lines[at].lstrip()) or None]
        lines[at : at + chooser.randint(0, 1)] = [indent + chooser.choice(lines).lstrip()]
        return b"\n".join(lines)
    tokens = [token for token in _TOKEN.finditer(code) if token[0] not in b"():,=[]"]
    old = chooser.choice(tokens)
    alike = [token[0] for token in tokens if token[0].startswith(b"torch.") == old[0].startswith(b"torch.")]
    return code[: old.start()] + chooser.choice(chooser.choice([alike, alike, _WORDS])) + code[old.end() :]


def mutated(data, chooser):
    if chooser.random() < 0.75:
        with contextlib.suppress(Exception):  # it is no archive, or an earlier change broke it
            entries = entries_of(io.BytesIO(data))
            name = chooser.choice([name for name in entries if name.endswith(".py")])
            return zipped(entries | {name: _mutate_code(entries[name], chooser)})
    return archives.mutated(data, chooser)


class _OutOfPasses(tm.TracedModuleError):
    pass


@contextlib.contextmanager
def _short_runs():
    """A changed loop may run for ever, in torch too: in a plan, or where a decision needs its result."""
    passes, repeater = itertools.count(), Plan.repeater

    def counted(function):
        def one_pass(*args):
            if next(passes) > 5000:
                raise _OutOfPasses
            return function(*args)

        return one_pass

    with (
        mock.patch.object(Plan, "repeater", lambda *args: counted(repeater(*args))),
        mock.patch.object(_ExampleRun, "_run", counted(_ExampleRun._run)),
    ):
        yield


def check(data):
    """Whatever the bytes are, loading and calling give a sound result or one of our errors."""
    x = np.linspace(-1, 2, 12, dtype="f4").reshape(4, 3)
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(tm.TracedModuleError), _short_runs():
        module = tm.loads(data, formats=["torchscript"])
        module(x)
        module(x[:2])
        converted = tm.dumps(module)
        try:
            tm.loads(converted)
        except tm.TracedModuleError as error:
            raise AssertionError("a file that we wrote does not open") from error
