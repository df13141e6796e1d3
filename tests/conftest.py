import os

import pytest

pytest_plugins = ["pytester"]


@pytest.fixture(scope="session", autouse=True)
def run_folder(tmp_path_factory):
    """Name a folder that is this run's alone, and the same for all its processes."""
    own = tmp_path_factory.getbasetemp()
    os.environ["TRACEDMODULE_TEST_FOLDER"] = str(own.parent if "PYTEST_XDIST_WORKER" in os.environ else own)
