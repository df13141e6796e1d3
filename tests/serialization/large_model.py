"""A model above 4 GiB. `make large` runs this; it needs about 10 GB of memory and 5 GB of disk."""

import numpy as np
import safetensors

import tracedmodule as tm

SIZES = {"huge": 2**29 + 2**20, "second": 2**28 + 3, "third": 2**28 + 5}


def pattern(name):
    values = np.arange(SIZES[name], dtype="u4")
    values *= np.uint32(2654435761 + 2 * len(name))
    return values


class Tables(tm.nn.Module):
    def __init__(self):
        super().__init__()
        vars(self).update({name: pattern(name) for name in SIZES})

    def forward(self, places):
        return [getattr(self, name)[places] for name in SIZES]


def test_a_model_above_4_gib_round_trips_exactly(tmp_path):
    path, places = tmp_path / "large.tm", np.array([0, -1, 12345])
    tm.save(tm.trace_module(Tables(), places), path)
    try:
        assert path.stat().st_size > 2**32 and SIZES["huge"] * 4 > 2**31
        for mmap in (True, False):
            loaded = tm.load(path, mmap=mmap)
            for name, picked in zip(SIZES, loaded(places), strict=True):
                want = pattern(name)
                assert np.array_equal(getattr(loaded, name), want) and np.array_equal(picked, want[places])
        with safetensors.safe_open(path, "np") as file:
            assert np.array_equal(file.get_slice("third")[SIZES["third"] - 9 :], want[-9:])
    finally:
        path.unlink()
