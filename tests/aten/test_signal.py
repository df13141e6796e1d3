import numpy as np
import pytest
import torch

from tests.aten.checks import arrays, randn
from tests.aten.programs import check_program
from tests.torch_versions import needs_torch
from tracedmodule import aten


@pytest.mark.parametrize("periodic", [True, False])
def test_windows_of_any_length(periodic):
    def program(a, x):
        names = ("hann", "hamming", "bartlett", "blackman", "kaiser")
        return [getattr(a, f"{name}_window")(a.size(x, 0), periodic) for name in names]

    check_program(program, (8,), (5,), (1,), (0,))


@needs_torch("2.7")
@pytest.mark.parametrize("normalized", [True, False])
def test_the_transform_and_its_inverse_follow_the_length(normalized):
    def program(a, x):
        window = a.hann_window(6)
        spectra = a.stft(x, 8, 2, 6, window, True, "reflect", normalized, None, True)
        inverses = [a.istft(spectra, 8, 2, 6, window, True, normalized, None, n) for n in (None, a.size(x, 1))]
        return spectra, inverses, a.stft(x, 8, 3, 6, window, normalized, False, True, True)

    check_program(program, (2, 40), (1, 17))


def test_the_forms_of_old_programs_give_pairs_of_real_numbers():
    x = arrays(randn(2, 6, 5))
    pairs = aten.call("rfft", (x, 2, True))
    np.testing.assert_allclose(pairs.value @ [1, 1j], np.fft.rfft2(x, norm="ortho"), atol=1e-5)
    np.testing.assert_allclose(aten.call("irfft", (pairs, 2, True, True, [6, 5])).value, x, atol=1e-5)
    expected = torch.stft(randn(12), 4, window=torch.ones(4), center=False, return_complex=True)
    np.testing.assert_allclose(aten.call("stft", (arrays(randn(12)), 4)).value @ [1, 1j], expected, atol=1e-5)
