"""An ahead-of-time file as a list of its fields, by docs/ahead-of-time.md."""

import struct
import zlib
from dataclasses import dataclass

ABSENT, REPEATED = 2**32 - 1, 2**32 - 2


@dataclass
class Field:
    name: str
    value: int | bytes
    size: int = 4  # of the number, or of the length before the bytes

    def __bytes__(self):
        if isinstance(self.value, bytes):
            return struct.pack("<I", len(self.value)) + self.value
        return (self.value % 256**self.size).to_bytes(self.size, "little")


def split(data):
    fields, at = [], 0

    def number(name, size=4):
        nonlocal at
        at += size
        fields.append(Field(name, int.from_bytes(data[at - size : at], "little"), size))
        return fields[-1].value

    def texts(*names):
        nonlocal at
        for name in names:
            if (length := number(name)) < REPEATED:
                at += length
                fields[-1].value = data[at - length : at]

    def numbers(size, *names):
        for name in names:
            number(name, size)

    number("magic", 8)
    numbers(4, "format", "abi")
    number("size", 8)
    texts("release", "module")
    number("kind")
    texts("machine", "features")
    number("architecture")
    for _ in range(number("count")):
        texts("name")
        for _ in range(number("count")):
            texts("subject", "value")
        numbers(1, "rank", "width", "loops", "grid stride")
        numbers(4, "cost", "stack", "block")
        for _ in range(number("count")):
            texts("type")
            numbers(1, "dimensions", "use", "sharing", "reduction")
        for _ in range(number("count")):
            texts("path", "function", "line text", "note")
            numbers(4, "line", "column", "end column")
        texts("code", "code", "code")
    assert at == len(data) - 4
    return fields


def join(fields):
    """With the right size and checksum, so that a reader gets to what lies behind them."""
    data = bytearray().join(map(bytes, fields))
    struct.pack_into("<Q", data, 16, len(data) + 4)
    return bytes(data) + struct.pack("<I", zlib.crc32(data))
