"""A bootloader model is a generator that is sent one byte at a time, and so reads like the real one."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Receiving = Generator[None, int, T]


def receive(size: int) -> Receiving[bytes]:
    data = bytearray()
    while len(data) < size:
        data.append((yield))
    return bytes(data)
