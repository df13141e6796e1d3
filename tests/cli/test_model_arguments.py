import sys
from pathlib import Path

import pytest

import tracedmodule as tm
from tests.models import X, assert_same


@pytest.mark.parametrize("source", ["./absent", "a/b/c", "https://example.org/owner/name", "my model", "~/saved"])
def test_only_a_name_is_looked_for_on_the_hub(command, source):
    assert "there is no file or folder" in command("trace", source, "-o", "model.tm", status=2).stderr


@pytest.mark.parametrize(
    ("package", "source", "extra"), [("torch", "model.pt2", "[torch]"), ("transformers", "some/name", "[hub]")]
)
def test_a_missing_extra_gives_its_install_command(command, monkeypatch, package, source, extra):
    Path("model.pt2").touch()
    monkeypatch.setitem(sys.modules, package, None)
    message = command("trace", source, "-o", "model.tm", status=2).stderr
    assert "pip install" in message
    assert extra in message


def test_an_exported_program_brings_its_own_example(command):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(6, 2).eval()
    program = torch.export.export(model, (torch.tensor(X),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.export.save(program, "model.pt2")
    command("trace", "model.pt2", "-o", "model.tm")
    assert tm.verify("model.tm").examples == 1
    assert_same(tm.load("model.tm")(X[:3]), model(torch.tensor(X[:3])))


def test_a_bad_pt2_file_is_named(command):
    pytest.importorskip("torch")
    Path("model.pt2").write_text("text")
    assert "cannot load model.pt2" in command("trace", "model.pt2", "-o", "model.tm", status=2).stderr
