"""The pytest plugin. Every pytest run imports this file, so it imports nothing of ours until a test asks."""

from __future__ import annotations

import re
import zlib
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tracedmodule.testing.golden import GoldenModel


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tracedmodule").addoption(
        "--update-golden", action="store_true", help="write the files of the golden_model fixture"
    )


def _file_name(test: str) -> str:
    """Safe on every file system, and still different for tests whose parameters differ only in odd characters."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", test).strip("-")[:100]
    return test if plain == test else f"{plain}-{zlib.crc32(test.encode()):08x}"


@pytest.fixture
def golden_model(request: pytest.FixtureRequest) -> GoldenModel:
    """`golden_model(model, *args, **kwargs)` checks a model against `golden/<test file>/<test>.tm`."""
    from tracedmodule.testing.golden import GoldenModel

    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    stem = request.path.parent / "golden" / request.path.stem / _file_name(test)
    return GoldenModel(stem, request.config.getoption("--update-golden"))
