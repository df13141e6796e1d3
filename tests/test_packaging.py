import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement

import tracedmodule as tm

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_source_file(tmp_path):
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    package = tmp_path / "tracedmodule"
    shutil.copytree(ROOT / "tracedmodule", package, ignore=shutil.ignore_patterns("__pycache__"))
    sources = {path.relative_to(tmp_path).as_posix() for path in package.rglob("*") if path.is_file()}
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob(f"dist/tracedmodule-{tm.__version__}-*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == sources
    assert "tracedmodule/py.typed" in sources


def test_the_package_has_no_symlinks_which_git_for_windows_would_not_make():
    assert not [path for path in (ROOT / "tracedmodule").rglob("*") if path.is_symlink()]


def test_importing_the_package_imports_nothing_else():
    script = "import sys, tracedmodule; print(*(name for name in sys.modules if name.startswith(('numpy', 'traced'))))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["tracedmodule"]


def test_loading_and_running_import_neither_attrs_nor_a_tracer(tmp_path):
    tm.save(tm.trace_module(tm.nn.Linear(2, 2), np.ones(2, "f4")), tmp_path / "model.tm")
    script = "import sys, numpy, tracedmodule as tm; tm.load(sys.argv[1])(numpy.ones(2, 'f4')); print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.tm"], text=True).split()
    assert not {"attr", "attrs", "tracedmodule.tracing"} & set(names)


def test_msgpack_is_new_enough_to_keep_the_limits():
    """1.0.0 fails two tests of the limits, which 1.0.5 passes."""
    requirements = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (versions,) = [requirement.specifier for requirement in requirements if requirement.name == "msgpack"]
    assert list(versions.filter(["1.0.0", "1.0.5"])) == ["1.0.5"]
