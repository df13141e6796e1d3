"""The manual's examples run, its links lead somewhere, and so do the docstrings' examples."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual import TINY_MODELS, program_of

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("fixtures/*.md")])
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("tracedmodule.").removesuffix(".__init__")
    for path in sorted((ROOT / "tracedmodule").rglob("*.py"))
    if ">>> " in path.read_text()
]


def skip_without_extras(code):
    for extra in {"torch", "onnx", "transformers", "dask"} & set(re.findall("torch|onnx|transformers|dask", code)):
        pytest.importorskip(extra)


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    program = program_of(page)
    skip_without_extras(program)
    for name, make in TINY_MODELS.items():
        if name in program:
            pytest.importorskip("torch").manual_seed(0)
            make(pytest.importorskip("transformers"), tmp_path / name)
    (tmp_path / "page.py").write_text(program)
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@pytest.mark.parametrize("name", sorted(set(WITH_EXAMPLES)))
def test_a_modules_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(f"tracedmodule.{name}")
    tests = doctest.DocTestFinder().find(module)
    skip_without_extras("".join(example.source for test in tests for example in test.examples))
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
