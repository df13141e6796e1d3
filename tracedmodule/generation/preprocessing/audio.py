"""From a sound to a model's inputs: Whisper's spectrogram, or the waveform. soundfile reads it, and soxr resamples."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracedmodule.errors import PreprocessingError
from tracedmodule.generation.preprocessing import media
from tracedmodule.generation.preprocessing.settings import SpectrogramSettings, WaveformSettings
from tracedmodule.graph.printer import printable
from tracedmodule.ops.dtypes import Array
from tracedmodule.utils.extras import import_extra

MAX_CHANNELS = 8  # an array with a longer last axis is a batch
MAX_SECONDS = 3600  # for a model with no window; a small file can claim any length, or a rate of 1 Hz
_BLOCK = 2**16  # frames that are read at a time
_TOP_FREQUENCY = 8000.0  # of Whisper's filters, at any sampling rate


def _has_rate(source: object) -> bool:
    """Whether this is `(samples, rate)`, as `soundfile.read` gives it."""
    match source:
        case tuple((samples, numbers.Real())):
            return not isinstance(samples, numbers.Real)
    return False


def is_batch(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return not (_has_rate(source) or (len(source) > 0 and isinstance(source[0], numbers.Real)))
    return getattr(source, "ndim", 0) == 2 and source.shape[1] > MAX_CHANNELS


def read(source: Any, rate: int, window: int | None = None) -> Array:
    """One clip as float32 mono samples at this rate. One of more than `window` such samples is refused."""
    name = media.name_of(source, "the audio")
    seconds = window / rate if window else MAX_SECONDS
    samples, own_rate = _from_file(source, name, seconds) if media.is_file(source) else _from_array(source, rate)
    if round(len(samples) * rate / own_rate) > round(seconds * rate):
        raise PreprocessingError(
            f"{name} is longer than the {seconds:g} seconds that the model takes at once. "
            "Cut it into shorter clips, best at pauses"
        )
    if not np.isfinite(samples).all():
        raise PreprocessingError(f"{name} has samples that are NaN or infinite")
    if own_rate != rate:
        samples = import_extra("soxr").resample(samples, own_rate, rate)[:window]  # rounding may add one sample
    if not len(samples):
        raise PreprocessingError(f"{name} has no samples")
    return samples


def _from_file(source: object, name: str, seconds: float) -> tuple[Array, float]:
    """Reading stops soon after so many seconds, which is enough to refuse the file."""
    soundfile = import_extra("soundfile")
    with media.opened(source) as stream:
        try:
            with soundfile.SoundFile(stream) as sound:
                blocks, frames = [np.zeros(0, np.float32)], 0
                while frames <= (seconds + 1) * sound.samplerate:
                    block = sound.read(_BLOCK, "float32", always_2d=True)
                    if not len(block):
                        break
                    blocks.append(block.mean(axis=1))
                    frames += len(block)
                return np.concatenate(blocks), sound.samplerate
        except soundfile.SoundFileError as error:
            reason = printable(str(getattr(error, "error_string", error))).rstrip(".")
            raise PreprocessingError(f"cannot read {name}: {reason}. WAV, FLAC, Ogg, MP3 and AIFF can be") from None


def _from_array(source: Any, rate: float) -> tuple[Array, float]:
    if isinstance(source, Mapping) and {"array", "sampling_rate"} <= source.keys():  # a row of a data set
        source, rate = source["array"], source["sampling_rate"]
    elif _has_rate(source):
        source, rate = source
    if not (isinstance(rate, numbers.Real) and 0 < rate < np.inf):
        raise PreprocessingError(f"a sampling rate must be a number above 0, not {rate!r}")
    samples = np.asarray(source)
    if samples.dtype in (np.int16, np.int32):
        samples = samples / -float(np.iinfo(samples.dtype).min)
    has_channels = samples.ndim == 2 and 0 < samples.shape[1] <= MAX_CHANNELS
    if samples.dtype.kind != "f" or not (samples.ndim == 1 or has_channels):
        raise PreprocessingError(
            "audio must be a file, or samples as floats, int16 or int32, in the shape [time] or [time, channels]. "
            f"This is {samples.dtype}{list(samples.shape)}"
        )
    samples = samples.astype(np.float32)
    return samples.mean(axis=1) if has_channels else samples, float(rate)


def _padded(clips: Sequence[Array], length: int, fill: float = 0.0) -> tuple[Array, Array]:
    """The clips as rows of one length, and the mask of their own samples."""
    mask = np.arange(length) < np.array([[len(clip)] for clip in clips])
    batch = np.full(mask.shape, fill, np.float32)
    batch[mask] = np.concatenate(clips)
    return batch, mask.astype(np.int64)


def _standardized(samples: Array) -> Array:
    result: Array = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
    return result


def waveform_inputs(sources: Sequence[object], settings: WaveformSettings) -> dict[str, Array]:
    """`input_values`, padded to the longest clip, and their `attention_mask` if the model takes one."""
    clips = [read(source, settings.sampling_rate) for source in sources]
    if settings.normalizes and settings.mask:
        clips = list(map(_standardized, clips))
    batch, mask = _padded(clips, max(map(len, clips)), settings.padding_value)
    if settings.mask:
        return {"input_values": batch, "attention_mask": mask}
    # Without a mask, transformers counts the padding as part of the clip.
    return {"input_values": np.stack(list(map(_standardized, batch))) if settings.normalizes else batch}


def _mel_filters(settings: SpectrogramSettings) -> Array:
    """Triangles of equal area on Slaney's scale, which is linear up to 15 mel at 1 kHz, and logarithmic above."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_TOP_FREQUENCY / 1000) / log_step, settings.mel_bins + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))
    frequencies = np.linspace(0, settings.sampling_rate // 2, settings.n_fft // 2 + 1)
    triangles = [corners[start : start + 3] for start in range(settings.mel_bins)]
    return np.array([np.interp(frequencies, each, [0, 2 / (each[2] - each[0]), 0]) for each in triangles])


def _log_mel(samples: Array, filters: Array, settings: SpectrogramSettings) -> Array:
    centred = np.pad(samples, settings.n_fft // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(centred, settings.n_fft)[:: settings.hop_length][:-1]
    periodic_hann = np.hanning(settings.n_fft + 1)[:-1]
    power = np.abs(np.fft.rfft(frames * periodic_hann)) ** 2
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    within_80_decibels = np.maximum(levels, levels.max() - 8)
    return np.asarray((within_80_decibels + 4) / 4, np.float32)


def spectrogram_inputs(sources: Sequence[object], settings: SpectrogramSettings) -> dict[str, Array]:
    """`input_features` of clips that are padded to the window. Whisper's encoder reads no mask."""
    clips = [read(source, settings.sampling_rate, settings.window) for source in sources]
    batch, _ = _padded(clips, settings.window)
    filters = _mel_filters(settings)
    return {"input_features": np.stack([_log_mel(samples, filters, settings) for samples in batch])}
