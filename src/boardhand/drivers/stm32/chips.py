"""What the UART bootloader does not say about its chip, by product id (ST AN2606).

It erases by sector number, so a wrong layout would erase the wrong place. Lines whose layout depends
on an option byte (F76x, G0B1, G47x, L4+, L5, U5, H5) are left out; over DFU the chip gives its own.
"""

from dataclasses import dataclass

FLASH_START = 0x08000000
RAM_START = 0x20000000
KIB = 1024

_F4 = (16 * KIB,) * 4 + (64 * KIB,) + (128 * KIB,) * 7
_F4_TWO_BANKS = _F4 * 2
_F74 = (32 * KIB,) * 4 + (128 * KIB, 256 * KIB)


@dataclass(frozen=True)
class Line:
    name: str
    """Its best-known member."""
    flash_kib: int
    """The largest in the line, like `ram_kib`."""
    ram_kib: int
    sector_sizes: tuple[int, ...]
    """The last one repeats."""
    size_register: int
    two_banks: bool = False
    """Then the smaller members number their upper half in a way of their own, and it is left alone."""

    def sectors(self, reported_kib: int | None) -> list[range]:
        size = (reported_kib or self.flash_kib) * KIB
        if self.two_banks and reported_kib not in (None, self.flash_kib):
            size //= 2
        sectors: list[range] = []
        address = FLASH_START
        while address < FLASH_START + size:
            step = self.sector_sizes[min(len(sectors), len(self.sector_sizes) - 1)]
            sectors.append(range(address, address + step))
            address += step
        return sectors


LINES = {
    0x443: Line("stm32c011", 32, 6, (2048,), 0x1FFF75A0),
    0x453: Line("stm32c031", 32, 12, (2048,), 0x1FFF75A0),
    0x444: Line("stm32f031", 32, 4, (1024,), 0x1FFFF7CC),
    0x445: Line("stm32f042", 32, 6, (1024,), 0x1FFFF7CC),
    0x440: Line("stm32f051", 64, 8, (1024,), 0x1FFFF7CC),
    0x448: Line("stm32f072", 128, 16, (2048,), 0x1FFFF7CC),
    0x442: Line("stm32f091", 256, 32, (2048,), 0x1FFFF7CC),
    0x420: Line("stm32f100", 128, 8, (1024,), 0x1FFFF7E0),
    0x428: Line("stm32f100", 512, 32, (2048,), 0x1FFFF7E0),
    0x412: Line("stm32f103", 32, 10, (1024,), 0x1FFFF7E0),
    0x410: Line("stm32f103", 128, 20, (1024,), 0x1FFFF7E0),
    0x414: Line("stm32f103", 512, 64, (2048,), 0x1FFFF7E0),
    0x430: Line("stm32f103", 1024, 96, (2048,), 0x1FFFF7E0),
    0x418: Line("stm32f105", 256, 64, (2048,), 0x1FFFF7E0),
    0x411: Line("stm32f205", 1024, 128, _F4, 0x1FFF7A22),
    0x439: Line("stm32f301", 64, 16, (2048,), 0x1FFFF7CC),
    0x438: Line("stm32f303", 64, 12, (2048,), 0x1FFFF7CC),
    0x422: Line("stm32f303", 256, 40, (2048,), 0x1FFFF7CC),
    0x446: Line("stm32f303", 512, 64, (2048,), 0x1FFFF7CC),
    0x432: Line("stm32f373", 256, 32, (2048,), 0x1FFFF7CC),
    0x423: Line("stm32f401", 256, 64, _F4, 0x1FFF7A22),
    0x433: Line("stm32f401", 512, 96, _F4, 0x1FFF7A22),
    0x413: Line("stm32f407", 1024, 128, _F4, 0x1FFF7A22),
    0x458: Line("stm32f410", 128, 32, _F4, 0x1FFF7A22),
    0x431: Line("stm32f411", 512, 128, _F4, 0x1FFF7A22),
    0x441: Line("stm32f412", 1024, 256, _F4, 0x1FFF7A22),
    0x463: Line("stm32f413", 1536, 320, _F4, 0x1FFF7A22),
    0x419: Line("stm32f429", 2048, 192, _F4_TWO_BANKS, 0x1FFF7A22, two_banks=True),
    0x421: Line("stm32f446", 512, 128, _F4, 0x1FFF7A22),
    0x434: Line("stm32f469", 2048, 384, _F4_TWO_BANKS, 0x1FFF7A22, two_banks=True),
    0x452: Line("stm32f722", 512, 256, _F4, 0x1FF07A22),
    0x449: Line("stm32f746", 1024, 320, _F74, 0x1FF0F442),
    0x466: Line("stm32g031", 64, 8, (2048,), 0x1FFF75E0),
    0x456: Line("stm32g051", 64, 18, (2048,), 0x1FFF75E0),
    0x460: Line("stm32g071", 128, 36, (2048,), 0x1FFF75E0),
    0x468: Line("stm32g431", 128, 32, (2048,), 0x1FFF75E0),
    0x479: Line("stm32g491", 512, 112, (2048,), 0x1FFF75E0),
    0x483: Line("stm32h723", 1024, 128, (128 * KIB,), 0x1FF1E880),
    0x450: Line("stm32h743", 2048, 128, (128 * KIB,), 0x1FF1E880, two_banks=True),
    0x457: Line("stm32l011", 16, 2, (128,), 0x1FF8007C),
    0x425: Line("stm32l031", 32, 8, (128,), 0x1FF8007C),
    0x417: Line("stm32l053", 64, 8, (128,), 0x1FF8007C),
    0x447: Line("stm32l073", 192, 20, (128,), 0x1FF8007C),
    0x416: Line("stm32l152", 128, 16, (256,), 0x1FF8004C),
    0x429: Line("stm32l152", 128, 32, (256,), 0x1FF8004C),
    0x427: Line("stm32l152", 256, 32, (256,), 0x1FF800CC),
    0x436: Line("stm32l152", 384, 48, (256,), 0x1FF800CC),
    0x437: Line("stm32l152", 512, 80, (256,), 0x1FF800CC),
    0x464: Line("stm32l412", 128, 40, (2048,), 0x1FFF75E0),
    0x435: Line("stm32l432", 256, 64, (2048,), 0x1FFF75E0),
    0x462: Line("stm32l452", 512, 160, (2048,), 0x1FFF75E0),
    0x415: Line("stm32l476", 1024, 96, (2048,), 0x1FFF75E0, two_banks=True),
    0x461: Line("stm32l496", 1024, 320, (2048,), 0x1FFF75E0, two_banks=True),
    0x495: Line("stm32wb55", 1024, 256, (4096,), 0x1FFF75E0),
    0x497: Line("stm32wle5", 256, 64, (2048,), 0x1FFF75E0),
}
