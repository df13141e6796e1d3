import io
import random
import subprocess
import sys

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.torch.archives import entries_of, zipped
from tests.compat.torch.script.mutation import FOLDER, check, mutated, with_code
from tracedmodule.aten.script import limits

X = np.array([-7, 7])


def run(body, x=X, **options):
    return tm.loads(with_code(body, **options))(x)


def test_it_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; import numpy, tracedmodule as tm\n"
    subprocess.run(
        [sys.executable, "-c", code + "tm.load(sys.argv[1])(numpy.ones((2, 3), 'f4'))", FOLDER / "module.pt"],
        check=True,
    )


def test_the_tree_methods_and_extra_files_show_before_any_call():
    info = tm.inspect(FOLDER / "module.pt")
    assert (info.format, info.methods["forward"]) == ("torchscript", ["x"])
    assert [module["path"] for module in info.modules] == ["", "scale"]
    assert tm.assets(tm.load(FOLDER / "module.pt")) == {"labels.txt": b"cat dog"}
    with pytest.raises(tm.GraphError, match="call it first"):
        tm.load(FOLDER / "module.pt").graph  # noqa: B018


@pytest.mark.parametrize(
    ("body", "version", "want"),
    [
        ("return torch.div(x, 2)", b"3", np.array([-3, 3])),
        ("return torch.div(x, 2)", b"4", np.array([-3.5, 3.5], "f4")),
        ("return torch.full([1], 2)", b"4", np.array([2], "f4")),
        ("return torch.full([1], 2)", b"5", np.array([2])),
        ("return torch.linspace(0, 0)", b"7", np.zeros(100, "f4")),
        ("return torch.floor_divide(x, 2)", b"2", np.array([-3, 3])),
    ],
)
def test_an_op_means_what_it_meant_to_the_writer(body, version, want):
    np.testing.assert_array_equal(run(body, version=version), want, strict=True)


def test_floor_divide_follows_the_release_or_raises_where_that_matters():
    body = "return torch.floor_divide(x, 2)"
    assert run(body, debug=b"old")[0] == -3
    assert run(body, debug=b"FORMAT_WITH_STRING_TABLE")[0] == -4
    assert run(body, X[1:]) == 3
    with pytest.raises(tm.GuardError, match="does not tell which release"):
        run(body)


def test_unsupported_ops_on_the_path_are_listed_at_once():
    body = (
        "if False:\n  y = torch.dead_op(x)\nelse:\n  pass\n"
        "y, z = torch.first_op(x)\nif bool(y):\n  w = ops.custom.second_op(z)\nelse:\n  w = z\n"
        "return torch.save(w, 'f')"
    )
    with pytest.raises(tm.TraceError) as caught:
        run(body)
    listed = [line.strip() for line in str(caught.value).splitlines()[1:]]
    assert listed == [f"{op}, in PlaceholderModule" for op in ("aten::first_op", "custom::second_op", "aten::save")]


@pytest.mark.parametrize(
    "body",
    [
        "import os",
        "return eval('1')",
        "return x.__class__",
        "return getattr(self, '__init__')",
        "return 'a'.format(x)",
        "return [y for y in x]",
        "return missing",
        "return (",
        "return " + "(" * 500 + ")" * 500,
    ],
)
def test_python_is_not_torchscript(body):
    with pytest.raises((tm.FormatError, tm.TraceError)):
        run(body)


@pytest.mark.parametrize(
    "body",
    [
        "while True:\n  pass",
        "while True:\n  x = torch.neg(x)",
        "for i in range(99999999999):\n  pass",
        "return (self).forward(x, )",
        "y = torch.mul([0], 99999999999)",
        "y = [0]\nwhile True:\n  y = torch.add(y, y)",
        "y = 'a'\nwhile True:\n  y = torch.add(y, y)",
    ],
)
def test_the_work_of_building_a_graph_is_limited(body, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 5000)
    monkeypatch.setattr(limits, "MAX_OPS", 500)
    with pytest.raises(tm.TraceError, match="limit"):
        run(body)


@pytest.mark.parametrize(
    "use",
    [
        "_ = torch.stack(rows)",
        "_ = torch.__contains__(names, 'b')",
        "_ = torch.eq(names, torch.copy(names))",
    ],
)
def test_going_through_a_list_counts_as_work(use, monkeypatch):
    """Its statements and ops alone are well within the limits."""
    monkeypatch.setattr(limits, "MAX_STEPS", 5000)
    start = "rows = torch.mul([x], 500)\nnames = torch.mul(['a'], 500)\n"
    assert run(f"{start}for i in range(50):\n  _ = torch.append(rows, rows[i])\nreturn torch.len(rows)") == 550
    with pytest.raises(tm.TraceError, match="limit of 5,000 steps"):
        run(f"{start}for i in range(50):\n  {use}\nreturn x")


def test_long_code_and_unknown_versions_are_refused():
    with pytest.raises(tm.FormatError, match="over the limit"):
        tm.loads(with_code("#" * limits.MAX_CODE_FILE))
    with pytest.raises(tm.VersionError, match="version 11"):
        tm.loads(with_code("pass", version=b"11"))


def test_a_changed_weight_is_damage():
    entries = entries_of(FOLDER / "module.pt")
    weight = next(data for name, data in entries.items() if "/data/" in name and any(data))
    with pytest.raises(tm.CorruptFileError):
        tm.load(io.BytesIO(zipped(entries).replace(weight, weight[::-1])))


@pytest.mark.parametrize("name", ["function", "module"])
def test_changed_archives_give_only_our_errors(name):
    data, chooser = (FOLDER / f"{name}.pt").read_bytes(), random.Random(0)
    for _ in range(60):
        check(mutated(data, chooser))
