import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import tracedmodule as tm

ROOT = Path(__file__).parents[1]
FOLDERS = {
    "tracedmodule": "tracedmodule",
    "serialization": "tracedmodule/serialization",
    "compat": "tracedmodule/compat",
}


def test_the_wheel_holds_every_source_file_also_from_a_clone_without_symlinks(tmp_path):
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", *FOLDERS))
    sources = {
        f"{installed}/{path.relative_to(tmp_path / folder).as_posix()}"
        for folder, installed in FOLDERS.items()
        for path in (tmp_path / folder).rglob("*")
        if path.is_file()
    }
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob(f"dist/tracedmodule-{tm.__version__}-*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == sources
    assert "tracedmodule/py.typed" in sources


def test_importing_the_package_imports_nothing_else():
    script = "import sys, tracedmodule; print(*(name for name in sys.modules if name.startswith(('numpy', 'traced'))))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["tracedmodule"]
