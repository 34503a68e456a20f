"""A bootloader's drive as USB mass storage (Bulk-Only Transport 1.0, SCSI block commands, FAT16).

As on the real ones, nothing that is written is kept: each sector only goes to the bootloader.
"""

import struct

from boardhand.errors import Timeout

_SECTOR = 512
_SECTORS, _FAT_SECTORS, _ROOT_ENTRIES = 16000, 63, 64
_WRAPPER = struct.Struct("<4sII3x16s")
_READ, _WRITE = 0x28, 0x2A
_ANSWERS = {
    0x03: b"\x70\0\0\0\0\0\0\x0a".ljust(18, b"\0"),  # REQUEST SENSE
    0x12: b"\0\x80\x02\x02\x1f\0\0\0" + b"Virtual UF2 Bootloader  1.0 ",  # INQUIRY
    0x1A: b"\x03\0\0\0",  # MODE SENSE
    0x25: struct.pack(">II", _SECTORS - 1, _SECTOR),  # READ CAPACITY
}


class Disk:
    def __init__(self, board):
        self._board = board
        self._generation = board.generation
        (self._drive,) = board.drives()
        files = {name: self._drive.read_file(name) for name in ("INFO_UF2.TXT", "CURRENT.UF2")}
        self._volume = _fat16({name: data for name, data in files.items() if data})
        self._replies = []
        self._awaited_bytes = 0

    def receive(self, data):
        if self._awaited_bytes:
            self._awaited_bytes -= len(data)
            if self._board.generation == self._generation:
                self._drive.write_file("", data)
            return
        _, tag, length, command = _WRAPPER.unpack(data)
        if command[0] == _WRITE:
            self._awaited_bytes, reply = length, bytes(length)
        elif command[0] == _READ:
            start = int.from_bytes(command[2:6], "big") * _SECTOR
            reply = self._volume[start : start + length].ljust(length, b"\0")
        else:
            reply = _ANSWERS.get(command[0], b"")[:length]
        status = struct.pack("<4sIIB", b"USBS", tag, length - len(reply), 0)
        self._replies = [reply, status] if length and not self._awaited_bytes else [status]

    def send(self, length):
        if self._awaited_bytes or not self._replies:
            raise Timeout("Nothing to send.")
        reply = self._replies.pop(0)
        if len(reply) > length:
            self._replies.insert(0, reply[length:])
        return reply[:length]


def _fat16(files):
    """The start of a volume with one sector a cluster. The rest is zeros."""
    table, root, contents = [0xFFF8, 0xFFFF], b"", b""
    for name, data in files.items():
        stem, extension = name.split(".")
        first, clusters = len(table), -(-len(data) // _SECTOR)
        root += struct.pack("<11sB14xHI", f"{stem:8}{extension}".encode(), 1, first, len(data))
        table += [*range(first + 1, first + clusters), 0xFFFF]
        contents += data.ljust(clusters * _SECTOR, b"\0")
    geometry = struct.pack(
        "<HBHBHHBHHH8x", _SECTOR, 1, 1, 2, _ROOT_ENTRIES, _SECTORS, 0xF8, _FAT_SECTORS, 1, 1
    )
    boot = b"\xeb\x3c\x90UF2 UF2 " + geometry + b"\x80\0\x29\x42\0\x42\0BOOT       FAT16   "
    fat = struct.pack(f"<{len(table)}H", *table).ljust(_FAT_SECTORS * _SECTOR, b"\0")
    return boot.ljust(510, b"\0") + b"\x55\xaa" + 2 * fat + root.ljust(32 * _ROOT_ENTRIES, b"\0") + contents
