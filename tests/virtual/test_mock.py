import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardhand.errors import Timeout
from boardhand.line import LineSettings
from boardhand.transports.protocols import UsbStall
from boardhand.virtual import MockSerial, MockUsb, VirtualHost
from boardhand.virtual.mock import Transfer


@given(st.sets(st.integers(0, 30)))
def test_requests_are_answered_in_order_however_they_are_split(cuts):
    stream = b"ping\nnoise add 2 3\nping\n"
    board = MockSerial().on("ping\n", "pong\n")
    board.on(re.compile(rb"add (\d) (\d)\n"), lambda match: f"{int(match[1]) + int(match[2])}\n")
    link = board.connect(LineSettings())
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        link.write(stream[start:end])
    assert (link.read(0), board.written) == (b"pong\n5\npong\n", stream)


def test_a_later_rule_replaces_an_earlier_one_and_a_slow_one_holds_up_no_other():
    with MockSerial().on("a", "old").on("a", "new").on("b", "never", after_s=600) as board:
        link = board.connect(LineSettings())
        link.write(b"ba")
        assert link.read(0) == b"new"
        board.say("later", after_s=0.01)
        assert link.read(10) == b"later"


def test_a_rule_that_matches_nothing_at_all_is_refused():
    with pytest.raises(ValueError, match="at least one byte"):
        MockSerial().on("", "always")


def test_usb_requests_are_answered_and_recorded():
    board = MockUsb().on_control(6, b"any").on_control(6, b"device", value=0x100).on_bulk(2, b"id?", b"12345")
    host = VirtualHost(board)
    usb = host.open_usb(host.scan()[0])
    assert (usb.control_in(0x80, 6, 0x100, 0, 4), usb.control_in(0x80, 6, 0x200, 0, 4)) == (b"devi", b"any")
    usb.bulk_out(2, b"id?")
    assert (usb.bulk_in(0x82, 3), usb.bulk_in(0x82, 3)) == (b"123", b"45")
    assert board.transfers[1:] == [Transfer(request=6, value=0x200), Transfer(b"id?", endpoint=2)]
    with pytest.raises(Timeout):
        usb.bulk_in(0x82, 3, timeout_s=0)
    with pytest.raises(UsbStall):
        usb.control_out(0x40, 7, 0, 0)


def test_the_mocks_import_nothing_heavy():
    code = "import sys; from boardhand.virtual import MockSerial; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "boardhand.virtual.mock" in modules
    assert not {"boardhand.virtual.esp", "unicorn", "esptool"} & set(modules)
