"""A reader and a writer made from docs/format.md alone, with none of the library's code."""

import json

import msgpack
import numpy as np
import xxhash

CHUNK = 2**24


def digest(data):
    return xxhash.xxh3_64_intdigest(data).to_bytes(8, "little")


class File:
    """A file taken apart. `bytes(file)` puts it together again, with right digests whatever was changed."""

    def __init__(self, raw):
        start = 8 + int.from_bytes(raw[:8], "little")
        self.header = json.loads(raw[8:start])
        size = self.header.pop("__graph__")["data_offsets"][0]
        self.data = raw[start : start + size]
        self.record = msgpack.unpackb(raw[start + size : -8 * (-(-size // CHUNK) + 1)], strict_map_key=False)

    def tensor(self, index):
        key, dtype, shape = self.record["tensors"][index]
        start, end = self.header[key]["data_offsets"]
        return np.frombuffer(self.data[start:end], np.dtype(dtype).newbyteorder("<")).reshape(shape)

    def exprs(self, **fields):
        return [expr for expr in self.record["exprs"] if all(expr.get(name) == value for name, value in fields.items())]

    def assemble(self, record):
        digests = b"".join(digest(self.data[i : i + CHUNK]) for i in range(0, len(self.data), CHUNK))
        size, length = len(self.data), len(record) + len(digests) + 8
        graph = {"dtype": "U8", "shape": [length], "data_offsets": [size, size + length]}
        text = json.dumps({**self.header, "__graph__": graph}, separators=(",", ":")).encode()
        text += b" " * (-(len(text) + 8) % 64)
        head = len(text).to_bytes(8, "little") + text
        return head + self.data + record + digests + digest(head + record + digests)

    def __bytes__(self):
        return self.assemble(msgpack.packb(self.record))
