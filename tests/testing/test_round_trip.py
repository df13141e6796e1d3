import numpy as np
import pytest

import tracedmodule as tm
from fixtures import user_code
from tests.models import Net, X, assert_same, weights
from tracedmodule.testing.subject import Subject

OTHER = weights(7, 6, seed=4)


def test_a_sound_model_passes_on_further_inputs_in_every_spelling():
    further = [(OTHER,), {"x": OTHER}, ((OTHER,), {"gain": 2}), OTHER]
    assert_same(tm.testing.assert_round_trip(Net(), X, further_inputs=further)(OTHER), Net()(OTHER))


def test_a_further_input_that_a_guard_refuses_fails():
    with pytest.raises(AssertionError, match="refuses further input 1.*shape"):
        tm.testing.assert_round_trip(lambda x: x * int(x.shape[0]), X, further_inputs=[(OTHER,)])


def test_a_frozen_global_is_caught_and_blamed_on_its_module():
    settings = {"scale": 1.0}

    class Scaled(tm.nn.Module):
        def forward(self, x):
            return x * settings["scale"]

    model = tm.nn.Sequential(tm.nn.Tanh(), Scaled(), tm.nn.ReLU())
    traced = tm.trace_module(model, X)
    settings["scale"] = 2.0
    with pytest.raises(AssertionError, match=r"(?s)output is off by .*first module that differs is 1\b"):
        Subject(model, ((X,), {}), [], None).check(traced, "the trace")


def test_the_fresh_process_registers_user_code_by_importing_its_module(recwarn):
    tm.testing.assert_round_trip(lambda x: user_code.soft_clip(x), X)
    assert not recwarn.list


def test_the_fresh_process_imports_user_code_within_its_package(recwarn, tmp_path, monkeypatch):
    package = tmp_path / "round_trip_package"
    package.mkdir()
    (package / "__init__.py").write_text("from .ops import scaled")
    (package / "settings.py").write_text("GAIN = 2")
    (package / "ops.py").write_text(
        "import tracedmodule as tm\nfrom .settings import GAIN\n@tm.wrap\ndef scaled(x): return x * GAIN"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from round_trip_package import scaled

    assert_same(tm.testing.assert_round_trip(lambda x: scaled(x), X)(X), X * 2)
    assert not recwarn.list


def test_user_code_that_no_import_registers_gets_a_warning():
    local = tm.wrap(np.sinc, name="round_trip.local")
    with pytest.warns(UserWarning, match="could not run it.*"):
        tm.testing.assert_round_trip(lambda x: local(x), X)


def test_a_torch_model_round_trips():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.GELU()).eval()
    loaded = tm.testing.assert_round_trip(model, torch.from_numpy(X), further_inputs=[(torch.from_numpy(OTHER),)])
    assert_same(loaded(OTHER), model(torch.from_numpy(OTHER)))
