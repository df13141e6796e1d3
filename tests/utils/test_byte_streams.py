import bz2
import fractions
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import traced_net


def member(data, kind):
    """A member of an archive that is damaged in the middle."""
    archive = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
            opened.writestr("a", data)
        archive.getbuffer()[200:220] = bytes(20)
        return zipfile.ZipFile(archive).open("a")
    with tarfile.open(fileobj=archive, mode="w") as opened:
        info = tarfile.TarInfo("a")
        info.size = len(data)
        opened.addfile(info, io.BytesIO(data))
    opened = tarfile.open(fileobj=io.BytesIO(archive.getvalue()[:1000]), mode="r|")  # noqa: SIM115
    return opened.extractfile(opened.next())


@pytest.mark.parametrize("read", [tm.load, tm.inspect, tm.verify, tm.compat.megengine.load_weights])
@pytest.mark.parametrize("kind", [gzip, bz2, lzma, "zip", "tar"])
def test_a_cut_or_damaged_archive_gives_our_error(read, kind):
    is_ours = read is not tm.compat.megengine.load_weights
    data = tm.dumps(traced_net()) if is_ours else pickle.dumps(np.random.default_rng(0).random(999))
    stream = member(data, kind) if isinstance(kind, str) else kind.open(io.BytesIO(kind.compress(data)[:-30]))
    with pytest.raises(tm.CorruptFileError, match="cut short or damaged"):
        read(stream)


class Huge(io.RawIOBase):
    """A pickle of a value and then 3 GB, which are made up as they are read."""

    def __init__(self, value, seekable):
        self.start = pickle.dumps(value, 3)[:-1] + pickle.BINBYTES + (3 * 10**9).to_bytes(4, "little")
        self.position, self.count, self.seekable = 0, 0, lambda: seekable

    def seek(self, offset, whence=0):
        self.position = offset + (0, self.position, 3 * 10**9)[whence]
        return self.position

    def read(self, size=-1):
        self.count += size
        assert size >= 0 and self.count < 10**7, "it is being read whole"
        piece = self.start[self.position : self.position + size].ljust(size, b"\0")
        self.position += size
        return piece


@pytest.mark.parametrize("seekable", [True, False])
def test_a_huge_foreign_pickle_is_refused_by_its_start(seekable):
    with pytest.raises(tm.FormatError, match="holds no traced module"):
        tm.load(Huge({"weights": np.ones(2)}, seekable))
    for read in (tm.load, tm.inspect, tm.compat.megengine.load_weights):
        for value, name in ((fractions.Fraction(1, 2), "Fraction"), (tarfile.TarInfo(), "TarInfo")):
            with pytest.raises(tm.FormatError, match=name):
                read(Huge(value, seekable))


def test_a_large_checkpoint_still_opens():
    weights = {"w": np.arange(400_000, dtype="f4")}
    assert tm.compat.megengine.load_weights(io.BytesIO(pickle.dumps(weights)))["w"][-1] == 399_999


def test_a_stream_that_was_refused_stands_where_it_stood():
    stream = io.BytesIO(b"abc" + tm.dumps(traced_net()))
    stream.seek(3)
    with pytest.raises(tm.FormatError, match="does not allow"):
        tm.load(stream, formats="megengine")
    assert tm.inspect(stream).name == "Net"
