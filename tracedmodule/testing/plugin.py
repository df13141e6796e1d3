"""The pytest plugin. Every pytest run imports this file, so it imports nothing of ours until a test asks."""

from __future__ import annotations

import re
import zlib
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tracedmodule.testing.golden import GoldenModel

_FLAG = "--update-golden"


def _offer_flag(parser: pytest.Parser, args: list[str]) -> None:
    """Add our flag, unless the project or another plugin has one of that name. That one then serves for both."""
    try:
        _, unknown = parser.parse_known_and_unknown_args([*args, _FLAG])
    except pytest.UsageError:  # theirs takes a value
        return
    if _FLAG in unknown:
        parser.getgroup("tracedmodule").addoption(
            _FLAG, action="store_true", dest="update_golden", help="write the files of the golden_model fixture"
        )


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """A conftest.py that lists this plugin in `pytest_plugins` loads it too late for the hook below."""
    if any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin()):
        _offer_flag(parser, [])


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    """Add the flag last, and only to a run that needs it: a conftest.py deeper down may add its own even later."""
    yield
    try:
        _, unknown = parser.parse_known_and_unknown_args(args)
    except pytest.UsageError:  # pytest reports it
        return
    if _FLAG in unknown or getattr(early_config.known_args_namespace, "help", False):
        _offer_flag(parser, args)
    else:
        setattr(early_config.option, _FLAG, False)  # what `getoption` finds while nobody has added the flag


def _updates(config: pytest.Config) -> bool:
    given = any(str(arg).partition("=")[0] == _FLAG for arg in config.invocation_params.args)
    return given or config.getoption(_FLAG, False) is True


def _file_name(test: str) -> str:
    """Safe on every file system, and still different for tests whose parameters differ only in odd characters."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", test).strip("-")[:100]
    return test if plain == test else f"{plain}-{zlib.crc32(test.encode()):08x}"


@pytest.fixture
def golden_model(request: pytest.FixtureRequest) -> GoldenModel:
    """`golden_model(model, *args, **kwargs)` checks a model against `golden/<test file>/<test>.tm`."""
    from tracedmodule.testing.golden import GoldenModel

    # The node's id would do, but pytest-xdist adds the name of a group to it.
    classes = [node.name for node in request.node.listchain() if isinstance(node, pytest.Class)]
    test = ".".join([*classes, request.node.name]).replace("::", ".")
    stem = request.path.parent / "golden" / request.path.stem / _file_name(test)
    return GoldenModel(stem, _updates(request.config))
