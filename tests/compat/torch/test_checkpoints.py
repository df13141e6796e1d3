import argparse
import collections
import io
import random

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.torch.archives import FOLDER, check, mutated

torch = pytest.importorskip("torch")
load_weights = tm.compat.torch.load_weights


@pytest.fixture(params=[True, False], ids=["zip", "old"])
def saved(request):
    def save(value, **options):
        stream = io.BytesIO()
        torch.save(value, stream, _use_new_zipfile_serialization=request.param, **options)
        return io.BytesIO(stream.getvalue())

    return save


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "complex64"])
def test_views_of_a_storage_have_torchs_values(saved, dtype):
    base = torch.arange(24).reshape(4, 6).to(getattr(torch, dtype))
    views = [base, base.T, base[1:, ::2], base[2, 3], base[:0], base[0].expand(5, 6), base.conj(), base.view(4, 6)]
    got = load_weights(saved(views))
    assert got[0] is got[-1]
    for array, tensor in zip(got, views, strict=True):
        assert array.dtype.name == dtype
        np.testing.assert_array_equal(
            array.astype("c8"), tensor.resolve_conj().to(torch.complex64).numpy(), strict=True
        )


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_training_checkpoint_comes_back_as_plain_data(saved, protocol):
    model = torch.nn.Linear(2, 3)
    plain = {"epoch": 3, "name": "é", "best": np.float64(0.5), "tags": {1, 2}, "raw": b"\xff", (1, "a"): None}
    others = [torch.Size([2]), torch.device("cuda:0"), torch.float16, collections.Counter([3, 3]), np.arange(3)]
    checkpoint = {"model": model.state_dict(), "optimizer": torch.optim.Adam(model.parameters()).state_dict()}
    got = load_weights(
        saved({**checkpoint, "plain": plain, "others": others, "p": model.bias}, pickle_protocol=protocol)
    )
    assert got["plain"] == plain and got["optimizer"] == checkpoint["optimizer"]
    assert got["others"][:4] == [(2,), "cuda:0", "torch.float16", {3: 2}] and got["others"][4].tolist() == [0, 1, 2]
    assert got["p"] is got["model"]["bias"]
    np.testing.assert_array_equal(got["model"]["weight"], model.weight.detach().numpy())


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_tensor_becomes_its_floats(saved):
    x = torch.linspace(-1, 1, 6).reshape(2, 3)
    per_row = torch.quantize_per_channel(x, torch.tensor([0.1, 0.02]), torch.tensor([0, 3]), 0, torch.qint8)
    tensors = [torch.quantize_per_tensor(x, 0.1, 12, torch.quint8), per_row]
    for array, tensor in zip(load_weights(saved(tensors)), tensors, strict=True):
        np.testing.assert_array_equal(array, tensor.dequantize().numpy(), strict=True)


@pytest.mark.parametrize("value", [torch.nn.ReLU(), argparse.Namespace(a=1), torch.eye(2).to_sparse()], ids=type)
def test_an_object_is_refused_with_advice(saved, value):
    with pytest.raises(tm.FormatError, match=r"neither imported nor called.*state_dict"):
        load_weights(saved({"x": value}))


def test_a_list_that_holds_itself_is_refused(saved):
    loop = []
    loop.append(loop)
    with pytest.raises(tm.FormatError, match="contains itself"):
        load_weights(saved(loop))


def test_a_file_that_is_cut_short_is_corrupt(saved):
    with pytest.raises(tm.CorruptFileError):
        load_weights(io.BytesIO(saved(torch.ones(100)).getvalue()[:-30]))


def test_load_and_load_weights_point_to_each_other(saved):
    with pytest.raises(tm.FormatError, match=r"tm\.compat\.torch\.load_weights"):
        tm.load(saved({"w": torch.ones(2)}))
    with pytest.raises(tm.FormatError, match=r"tm\.load\(f\)"):
        load_weights(FOLDER / "cond-2.13.0.pt2")


@pytest.mark.parametrize("name", ["checkpoint.pt", "checkpoint-old.pt"])
def test_a_changed_file_loads_or_raises_our_error(name):
    data, chooser = (FOLDER / name).read_bytes(), random.Random(0)
    for _ in range(100):
        check(mutated(data, chooser))
