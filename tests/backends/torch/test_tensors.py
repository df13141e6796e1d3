"""Arrays to tensors and back."""

import numpy as np
import pytest

from tracedmodule.ops import dtypes

torch = pytest.importorskip("torch")
tensors = pytest.importorskip("tracedmodule.backends.torch.tensors")


@pytest.mark.parametrize("name", dtypes.NAMES)
def test_every_dtype_goes_there_and_back_on_the_same_memory(name):
    array = np.arange(6).reshape(2, 3).astype(dtypes.from_name(name)).T
    tensor = tensors.to_tensor(array)
    assert (tensor.dtype, tensor.tolist()) == (getattr(torch, name), array.tolist())
    back = tensors.to_numpy(tensor)
    assert back.dtype == array.dtype
    assert np.shares_memory(back, array)


@pytest.mark.filterwarnings("error")
def test_memory_that_torch_cannot_describe_is_copied():
    packed = np.array([(1, 1.0), (2, 2.0)], "i1,f4")["f1"]
    for array in (np.arange(3)[::-1], np.frombuffer(b"abcd", "u1"), np.arange(3, dtype=">i4"), packed):
        tensor = tensors.to_tensor(array)
        assert tensor.tolist() == array.tolist()
        assert not np.shares_memory(tensor.numpy(), array)


def test_lazy_conjugate_and_negation_are_resolved():
    conjugate = torch.tensor([1 + 2j], requires_grad=True).conj()
    assert tensors.to_numpy(conjugate).tolist() == [1 - 2j]
    assert tensors.to_numpy(conjugate.imag).tolist() == [-2]


def test_dtype_outside_the_table_is_named():
    with pytest.raises(ValueError, match="float8_e5m2 is not supported"):
        tensors.to_numpy(torch.zeros(1, dtype=torch.float8_e5m2))
