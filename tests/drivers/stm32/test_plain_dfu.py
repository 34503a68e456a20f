"""DFU 1.1 without ST's addresses."""

import pytest

from boardhand import Bench
from boardhand.drivers.stm32.dfu import Request, State
from boardhand.errors import ImageMismatch
from boardhand.virtual.host import VirtualHost
from boardhand.virtual.stm32 import VirtualStm32
from boardhand.virtual.stm32_dfu import TRANSFER_SIZE, DfuSeBootloader
from tests.support.images import cortex_m_binary, intel_hex

READABLE, WRITE_ONLY = 0b0111, 0b0001
IMAGE = cortex_m_binary(0x08002000, size=5001)


class PlainDfu(DfuSeBootloader):
    def __init__(self, memory, attributes):
        super().__init__(memory, jump=None, reset=None)
        self.attributes = attributes
        self.image = self.incoming = b""

    def control_in(self, request_type, request, value, index, length, timeout_s=1):
        if request_type == 0xA1 and request == Request.UPLOAD:
            return self.image[value * TRANSFER_SIZE :][:length]
        if request_type == 0xA1 and self._state == State.MANIFEST_SYNC:
            self.image, self.incoming, self._state = self.incoming, b"", State.IDLE
        answer = super().control_in(request_type, request, value, index, length)
        functional = bytes([9, 0x21, self.attributes, 255, 0, 0, 8, 0x10, 1])
        return answer[:-9] + functional if value == 0x200 and length > 9 else answer

    def _execute(self):
        assert self._block == len(self.incoming) // TRANSFER_SIZE
        self.incoming += self._data
        return 0


def board_with(attributes):
    board = VirtualStm32("dfu")
    bootloader = PlainDfu(board.memory, attributes)
    board.open_usb = lambda: bootloader
    return board, bootloader


@pytest.mark.parametrize(("attributes", "verified"), [(READABLE, True), (WRITE_ONLY, False)])
def test_a_whole_image_is_downloaded_and_verified_where_it_can_be(attributes, verified):
    board, bootloader = board_with(attributes)
    with Bench.open(host=VirtualHost(board)) as bench:
        for image in (IMAGE, IMAGE[:-1] + b"x"):
            result = bench.device().flash(image)
            assert (bootloader.image, result.verified) == (image, verified)
    assert ("cannot be read back" in result.summary()) != verified


def test_a_file_with_addresses_is_refused(tmp_path):
    board, bootloader = board_with(READABLE)
    (tmp_path / "app.hex").write_bytes(intel_hex({0x08002000: IMAGE}))
    with Bench.open(host=VirtualHost(board)) as bench, pytest.raises(ImageMismatch, match="no addresses"):
        bench.device().flash(tmp_path / "app.hex")
    assert bootloader.image == bootloader.incoming == b""
