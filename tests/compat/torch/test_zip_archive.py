import os
import zipfile

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.torch.archives import entries_of, zipped
from tracedmodule.compat.torch import zip_archive
from tracedmodule.compat.torch.tensors import Tensors
from tracedmodule.nn.weights import mapped_files
from tracedmodule.utils import byte_streams

ENTRIES = entries_of("constants-2.13.0")
WEIGHT = ENTRIES["constants/data/weights/weight_0"]
X = np.ones((2, 3), "f4")


def damaged(data):
    return data.replace(WEIGHT, bytes(len(WEIGHT)))


@pytest.mark.parametrize("large", [1, 2**16], ids=["on threads", "at once"])
def test_a_wrong_crc_is_corrupt_unless_verify_is_off(large, monkeypatch):
    monkeypatch.setattr(zip_archive, "_LARGE", large)
    with pytest.raises(tm.CorruptFileError, match="weight_0"):
        tm.loads(damaged(zipped(ENTRIES)))
    assert not tm.loads(damaged(zipped(ENTRIES)), verify=False).linear.weight.any()


def test_a_mapped_archive_may_be_touched_but_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(byte_streams, "MAP_ABOVE", 0)
    path = tmp_path / "model.pt2"
    candidates = (zipped({f"constants/pad{'x' * count}": b""} | ENTRIES) for count in range(4))
    data = next(data for data in candidates if data.index(WEIGHT) % 4 == 0)  # torch aligns its entries
    path.write_bytes(data)
    model = tm.load(path)
    assert mapped_files([model.linear.weight]) and not mapped_files([tm.load(path, mmap=False).linear.weight])
    os.utime(path, (0, 0))
    model(X)
    path.write_bytes(damaged(data))
    with pytest.raises(tm.CorruptFileError, match="overwritten"):
        model(X)


@pytest.mark.parametrize(("limit", "what"), [("MAX_ENTRIES", "entries"), ("MAX_DIRECTORY", "list of entries")])
def test_too_many_entries_are_refused(limit, what, monkeypatch):
    monkeypatch.setattr(zip_archive, limit, 5)
    with pytest.raises(tm.FormatError, match=f"{what}.* over the limit of 5"):
        tm.loads(zipped(ENTRIES))


def test_an_archive_that_unpacks_to_far_more_is_refused(monkeypatch):
    monkeypatch.setattr(zip_archive, "UNPACKED_BASE", 1000)
    with pytest.raises(tm.FormatError, match="unpacks to"):
        tm.loads(zipped(ENTRIES | {"constants/extra/zeros": bytes(10**6)}, zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [(0, [5], [1]), (1, [2], [3]), (-1, [1], [1]), (3, [2], [-1]), (0, [2**40], [0]), (0, [2], []), (0, [2.0], [1])],
)
def test_a_tensor_must_lie_in_its_storage_and_within_the_limit(offset, shape, strides):
    tensors = Tensors(lambda key: memoryview(bytearray(16)))
    with pytest.raises(tm.FormatError):
        tensors.view(tensors.storage("0", np.dtype("f4")), offset, shape, strides)
