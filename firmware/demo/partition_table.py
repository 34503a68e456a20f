"""Write ESP-IDF's default single-app partition table to the file named on the command line."""

import hashlib
import struct
import sys
from pathlib import Path

APP, DATA = 0, 1
PARTITIONS = [
    (DATA, 2, 0x9000, 0x6000, b"nvs"),
    (DATA, 1, 0xF000, 0x1000, b"phy_init"),
    (APP, 0, 0x10000, 0x100000, b"factory"),
]

entries = b"".join(struct.pack("<2sBBII16s4x", b"\xaa\x50", *partition) for partition in PARTITIONS)
checksum = b"\xeb\xeb".ljust(16, b"\xff") + hashlib.md5(entries, usedforsecurity=False).digest()
Path(sys.argv[1]).write_bytes((entries + checksum).ljust(0xC00, b"\xff"))
