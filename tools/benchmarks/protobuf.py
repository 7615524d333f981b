"""As much of protobuf's wire format as the baselines' few calls of the agent need."""

from collections.abc import Iterator
from itertools import islice

# By field number. A number is left in its encoded form.
Fields = dict[int, bytes]

VARINT, BYTES = 0, 2


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(stream: Iterator[int]) -> int | None:
    number = 0
    for place, byte in enumerate(stream):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number
    return None


def pack(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(number << 3 | VARINT) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | BYTES) + _varint(len(value)) + value
        for number, value in fields
    )


def unpack(message: bytes) -> Fields:
    fields = {}
    stream = iter(message)
    while tag := _read_varint(stream):
        value = _read_varint(stream) or 0
        fields[tag >> 3] = bytes(islice(stream, value)) if tag & 7 == BYTES else _varint(value)
    return fields
