import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[2] / "examples/golden_project"


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the model is edited within one tick of the clock
    shutil.copytree(SAMPLE, pytester.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("golden", "__pycache__"))
    return pytester


def test_the_sample_project_passes_and_then_fails_clearly_once_a_weight_changes(project):
    missing = project.runpytest_subprocess("-k", "test_golden")
    missing.assert_outcomes(failed=1)
    missing.stdout.fnmatch_lines(["*test_golden.tm is missing*--update-golden*"])
    project.runpytest_subprocess("--update-golden").assert_outcomes(passed=2)
    golden = project.path / "golden/test_model/test_golden.tm"
    written = golden.read_bytes()
    project.runpytest_subprocess("-k", "test_golden").assert_outcomes(passed=1)

    source = project.path / "model.py"
    source.write_text(source.read_text().replace("GAIN = 1.5", "GAIN = 1.6"))
    changed = project.runpytest_subprocess("-k", "test_golden")
    changed.assert_outcomes(failed=1)
    changed.stdout.re_match_lines([r".*output\['scores'\] is off by 0\.0\d+", ".*first module that differs is head"])
    assert golden.read_bytes() == written

    golden.write_bytes(written[:-1])
    project.runpytest_subprocess("-k", "test_golden").stdout.fnmatch_lines(["*no longer works*cut short*"])


def test_each_parametrised_case_and_each_call_has_a_file_of_its_own(pytester):
    pytester.makepyfile(
        test_cases="""
        import numpy as np, pytest

        @pytest.mark.parametrize("name", ["../a b", "../a?b"])
        def test_two(golden_model, name):
            golden_model(np.tanh, np.ones(2))
            golden_model(np.exp, np.ones(2))
    """
    )
    pytester.runpytest_subprocess("--update-golden").assert_outcomes(passed=2)
    assert len(list(pytester.path.rglob("*.tm"))) == len(list(pytester.path.glob("golden/test_cases/*.tm"))) == 4


def test_the_plugin_imports_nothing_until_it_is_used():
    script = (
        "import sys, pytest; before = set(sys.modules); import tracedmodule.testing.plugin;"
        "print(*sorted(set(sys.modules) - before - sys.stdlib_module_names))"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert imported == ["tracedmodule", "tracedmodule.testing", "tracedmodule.testing.plugin"]
