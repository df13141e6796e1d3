"""The adapters of `numpy_api/fourier.py`, against NumPy."""

import numpy as np

from tests.against_numpy import check, each


@each(
    lambda x, z, i: (np.fft.fft(x), np.fft.ifft(z, 5, 0), np.fft.rfft(i)),
    lambda x, z: (np.fft.rfft(x, 16, norm="ortho"), np.fft.irfft(z)),
    lambda z, t: (np.fft.fft2(z), np.fft.ifftn(z, norm="forward"), np.fft.rfft2(t), np.fft.irfftn(z, (3, 8), (0, 1))),
    lambda x: (np.fft.fftshift(x), np.fft.ifftshift(x, 0), np.fft.fftfreq(len(x), 0.1), np.fft.rfftfreq(x.shape[1])),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)
