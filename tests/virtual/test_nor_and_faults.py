import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardhand.errors import Disconnected, Timeout
from boardhand.line import LineSettings
from boardhand.virtual import Fault, MockSerial, MockUsb, VirtualBoard, VirtualHost
from boardhand.virtual.nor import NorFlash


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 200), st.binary(max_size=56))))
def test_flash_behaves_as_one_byte_at_a_time_would(steps):
    flash, expected = NorFlash(256, sector_size=16), [0xFF] * 256
    for erase, address, data in steps:
        if erase:
            flash.erase(address, len(data))
        else:
            flash.program(address, data)
        for at, byte in enumerate(data, address):
            if erase:
                expected[at & ~15 : (at | 15) + 1] = [0xFF] * 16
            else:
                expected[at] &= byte
    assert list(flash.data) == expected


def test_flash_counts_whole_sectors_and_keeps_its_size():
    flash = NorFlash(0x4000)
    flash.load(0, b"free")
    flash.erase(0xFFF, 2)
    flash.program(0, b"abc")
    assert (flash.erased_bytes, flash.programmed_bytes) == (0x2000, 3)
    with pytest.raises(IndexError):
        flash.program(0x3FFF, b"ab")


@pytest.mark.parametrize(
    ("fault", "written", "heard"),
    [
        (Fault.LOSE_SENT, b"1ac2", b"1ac2"),
        (Fault.DOUBLE_SENT, b"1abbc2", b"1abbc2"),
        (Fault.CORRUPT_SENT, b"1arc2", b"1arc2"),
        (Fault.LOSE_REPLY, b"1abc2", b"1ac2"),
        (Fault.DOUBLE_REPLY, b"1abc2", b"1abbc2"),
        (Fault.CORRUPT_REPLY, b"1abc2", b"1arc2"),
        (Fault.SILENCE, b"1", b"1"),
    ],
)
def test_a_fault_strikes_at_its_exchange(fault, written, heard):
    board = MockSerial(echo=True)
    link = board.connect(LineSettings())
    board.faults.at(1, fault)
    for data in (b"1", b"abc", b"2"):
        link.write(data)
    assert (board.written, link.read(0)) == (written, heard)
    assert (board.faults.exchanges, board.faults.fired) == (3, 1)


def test_silence_ends_by_itself_or_when_cleared():
    board = MockSerial(echo=True)
    link = board.connect(LineSettings())
    board.faults.at(0, "silence")
    link.write(b"lost")
    board.faults.clear()
    board.faults.at(0, "silence", for_s=0.01)
    link.write(b"")
    time.sleep(0.02)
    link.write(b"heard")
    assert link.read(0) == b"heard"


def test_a_reset_keeps_the_port_and_an_unplug_does_not():
    class Greeter(VirtualBoard):
        def on_power(self):
            self.send(b"hello")

    board, calls = Greeter(), []
    link = board.connect(LineSettings())
    board.faults.at(0, Fault.RESET)
    board.faults.at(1, lambda: calls.append(board.faults.exchanges))
    board.faults.at(2, Fault.UNPLUG)
    link.write(b"a")
    link.write(b"b")
    assert (link.read(0), calls) == (b"hello", [2])
    with pytest.raises(Disconnected):
        link.write(b"c")
    assert not board.present


@pytest.mark.parametrize(
    ("fault", "error", "present"),
    [(Fault.SILENCE, Timeout, True), (Fault.RESET, Disconnected, True), (Fault.UNPLUG, Disconnected, False)],
)
def test_faults_reach_usb(fault, error, present):
    board = MockUsb().on_control(1, b"abc")
    host = VirtualHost(board)
    usb = host.open_usb(host.scan()[0])
    board.faults.at(0, Fault.CORRUPT_REPLY)
    board.faults.at(1, fault)
    assert usb.control_in(0xC0, 1, 0, 0, 8) == b"arc"
    with pytest.raises(error):
        usb.control_out(0x40, 1, 0, 0)
    assert (len(board.transfers), board.present) == (1, present)
