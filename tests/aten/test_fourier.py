import pytest
import torch

from tests.aten.checks import check_shapes

fft = torch.fft


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_transforms_follow_dynamic_sizes(norm):
    def model(x):
        spectrum = fft.rfft2(x, norm=norm)
        return {
            "real": (spectrum, fft.irfft2(spectrum * 1j, x.shape, norm=norm), fft.hfft(spectrum, norm=norm)),
            "complex": (fft.fft(x, dim=0, norm=norm), fft.ifft2(spectrum.conj(), norm=norm).imag),
        }

    check_shapes(model, (4, 6), (5, 9))


def test_a_spectrogram_follows_the_length():
    check_shapes(
        lambda x: torch.stft(x, 8, 4, window=torch.hann_window(8), return_complex=True).abs(), (2, 40), (3, 57)
    )
