import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tracedmodule.testing.golden  # noqa: F401  (a run in this process forgets what it imported itself)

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


GOLDEN_TEST = "import numpy as np\ndef test_a(golden_model): golden_model(np.tanh, np.ones(2))"
OWN_FLAG = "def pytest_addoption(parser): parser.addoption('--update-golden', {})"


@pytest.mark.parametrize(
    ("conftest", "flags"),
    [
        (OWN_FLAG.format("action='store_true'"), ["--update-golden"]),
        (OWN_FLAG.format("default='none', choices=['none', 'all']"), ["--update-golden=all"]),
        ("", ["-o", "addopts=--update-golden"]),
    ],
)
def test_the_flag_is_shared_with_a_project_that_has_its_own(pytester, conftest, flags):
    pytester.makeconftest(conftest)
    pytester.makepyfile(test_one=GOLDEN_TEST)
    pytester.runpytest_inprocess().assert_outcomes(failed=1)
    pytester.runpytest_inprocess(*flags).assert_outcomes(passed=1)
    pytester.runpytest_inprocess().assert_outcomes(passed=1)
    assert "--update-golden" in str(pytester.runpytest_inprocess("--help").stdout)


def test_a_conftest_that_is_found_during_collection_may_add_the_flag(pytester):
    test = "def test_a(request): assert request.config.getoption('--update-golden') == 'theirs'"
    pytester.makepyfile(**{"deep/er/conftest": OWN_FLAG.format("default='theirs'"), "deep/er/test_one": test})
    pytester.runpytest_inprocess().assert_outcomes(passed=1)


def test_the_flag_works_where_a_conftest_loads_the_plugin(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest("pytest_plugins = ['tracedmodule.testing.plugin']")
    pytester.makepyfile(test_one=GOLDEN_TEST)
    pytester.runpytest_inprocess("--update-golden").assert_outcomes(passed=1)


def test_the_group_that_xdist_adds_to_an_id_is_not_in_the_files_name(pytester):
    """xdist does that under pytest 8 alone, so the id is changed here."""
    with_group = property(lambda item: f"{pytest.Item.nodeid.fget(item)}@group")
    pytester.makepyfile(
        test_one="class TestIt:\n def test_a(self, golden_model): golden_model(abs, numpy.ones(2))\nimport numpy"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pytest.Function, "nodeid", with_group)
        pytester.runpytest_inprocess("--update-golden").assert_outcomes(passed=1)
    assert [path.name for path in pytester.path.rglob("*.tm")] == ["TestIt.test_a.tm"]
