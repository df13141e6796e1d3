"""Marking the tests of what an older torch does not have. `make test-oldest-torch` runs the rest."""

import pytest
import torch


def needs_torch(version):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"it needs torch {version} or later")
