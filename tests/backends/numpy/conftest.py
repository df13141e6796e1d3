import pytest

from tracedmodule.backends.numpy import chains, depthwise, parts, products
from tracedmodule.backends.passes import fusion


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes small tensors take the paths of large ones, on a machine of three cores."""
    for module in (parts, chains, depthwise):
        monkeypatch.setattr(module, "CACHED", 40)
        monkeypatch.setattr(module, "CORES", 3)
    for module in (chains, fusion):
        monkeypatch.setattr(module, "SMALL", 2)
    monkeypatch.setattr("tracedmodule.backends.executor.LARGE", 1)
    monkeypatch.setattr(chains, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(parts, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(parts, "usable_cores", lambda: 3)
    for name, value in {
        "WORTH_PLANNING": 0,
        "SMALL_PRODUCT": 1,
        "_ALIGNED": 4,
        "_FEW_ROWS": 4,
        "_SOME_ROWS": 8,
    }.items():
        monkeypatch.setattr(products, name, value)
