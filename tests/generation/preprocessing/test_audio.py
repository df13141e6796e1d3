import io

import numpy as np
import pytest
import soundfile

import tracedmodule as tm
from tests.generation.preprocessing.carriers import carrier

RATE = 16000
WINDOWED = {"sampling_rate": RATE, "window": RATE, "n_fft": 400, "hop_length": 160, "mel_bins": 8}


def tone(rate, seconds=0.5, frequency=440):
    time = np.arange(int(rate * seconds)) / rate
    return 0.4 * np.sin(2 * np.pi * frequency * time) * np.sin(np.pi * time / seconds) ** 2


def saved(samples, rate, format="WAV", subtype=None):
    stream = io.BytesIO()
    soundfile.write(stream, samples, rate, subtype, format=format)
    return stream.getvalue()


def heard(source):
    return tm.preprocess(carrier(waveform={"sampling_rate": RATE}), audio=source)["input_values"]


@pytest.mark.parametrize("rate", [8000, RATE, 22050, 44100])
@pytest.mark.parametrize(("format", "subtype"), [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", "PCM_24")])
def test_a_stereo_file_at_any_rate_gives_the_same_sound(rate, format, subtype):
    stereo = np.stack([tone(rate) * 2, tone(rate) * 0], axis=1)
    np.testing.assert_allclose(heard(saved(stereo, rate, format, subtype))[0], tone(RATE), atol=1e-4)


def test_what_is_too_high_for_the_new_rate_is_removed_and_not_folded_down():
    assert np.abs(heard((tone(48000, frequency=12000), 48000))).max() < 1e-4


def test_every_way_to_give_a_clip(tmp_path):
    samples, path = tone(RATE), tmp_path / "sound.raw"
    path.write_bytes(saved(samples, RATE))
    row = {"array": tone(8000), "sampling_rate": 8000}
    whole = (samples * 32768).astype(np.int16)
    for source in (path, str(path), samples, samples.tolist(), whole, np.stack([samples] * 2, 1), row):
        np.testing.assert_allclose(heard(source), samples[None], atol=1e-4)
    for batch in ([samples, path], np.stack([samples] * 2), (samples, samples)):
        np.testing.assert_allclose(heard(batch), [samples] * 2, atol=1e-4)


@pytest.mark.parametrize("rate", [RATE, 44100])
def test_a_clip_may_fill_the_window_but_is_never_cut(rate):
    model = carrier(spectrogram=WINDOWED)
    assert tm.preprocess(model, audio=saved(np.zeros(rate), rate))["input_features"].shape == (1, 8, 100)
    for source in (saved(np.zeros(rate + 3), rate), saved(np.zeros(rate * 9), rate), (np.zeros(rate + 3), rate)):
        with pytest.raises(tm.GuardError, match="longer than the 1 seconds"):
            tm.preprocess(model, audio=source)


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (b"not a sound", "cannot read the audio"),
        (saved(np.zeros(0), 8000), "no samples"),
        (saved(np.zeros(4000), 1), "longer than the 3600 seconds"),
        (np.array([0, np.nan]), "NaN"),
        (np.zeros(5, np.uint8), r"This is uint8\[5\]"),
        ((np.zeros((2, 50)), RATE), r"\[time, channels\]"),
        ((np.zeros(5), 0), "above 0"),
        ([], "empty"),
    ],
    ids=range(8),
)
def test_a_bad_clip_is_refused(source, fault):
    with pytest.raises(tm.GuardError, match=fault):
        heard(source)
