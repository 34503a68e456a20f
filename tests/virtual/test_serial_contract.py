"""The virtual serial port and the real transports keep the same promises."""

import sys
import time
from contextlib import ExitStack, closing

import pytest

from boardhand.errors import DeviceBusy, DeviceNotFound, Disconnected
from boardhand.line import LineSettings
from boardhand.transports.system import SystemHost
from boardhand.virtual import MockSerial, VirtualHost
from boardhand.virtual.serve import serve
from tests.virtual.esp_client import hear


def eventually(attempt):
    deadline = time.monotonic() + 10
    while not (result := attempt()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@pytest.fixture(params=["virtual", "pty", "socket", "rfc2217"])
def kind(request):
    if request.param == "pty" and sys.platform == "win32":
        pytest.skip("Windows has no ptys")
    return request.param


@pytest.fixture
def board():
    return MockSerial(echo=True)


@pytest.fixture
def open_port(kind, board):
    with ExitStack() as stack:
        host = VirtualHost(board) if kind == "virtual" else SystemHost()
        port = host.scan()[0].ports[0] if kind == "virtual" else stack.enter_context(serve(board, kind))
        yield lambda: stack.enter_context(closing(host.open_serial(port, LineSettings())))


def test_every_byte_value_goes_there_and_back(open_port):
    link, data = open_port(), bytes(range(256)) * 16 + b"end"
    link.write(data)
    assert hear(link, b"end") == data


def test_a_megabyte_arrives_whole(open_port, board):
    link, data = open_port(), bytes(range(256)) * 4096 + b"end"
    link.write(b"?")
    hear(link, b"?")
    board.say(data)
    assert hear(link, b"end") == data


def test_a_read_of_nothing_waits_and_is_empty(open_port):
    link, start = open_port(), time.monotonic()
    assert link.read(0.05) == b""
    assert time.monotonic() - start >= 0.04


def test_the_baud_reaches_the_board_where_the_port_carries_it(open_port, board, kind):
    link = open_port()
    link.configure(LineSettings(74880))
    link.write(b"?")
    hear(link, b"?")
    assert board.host_settings.baud == (115200 if kind == "socket" else 74880)


def test_lines_move_where_the_port_has_them(open_port, board, kind):
    link = open_port()
    link.set_lines(dtr=True, rts=False)
    link.write(b"?")
    hear(link, b"?")
    assert link.has_modem_lines == (kind in ("virtual", "rfc2217"))
    assert (board.dtr, board.rts) == (link.has_modem_lines, False)


def test_an_unplug_is_a_disconnection_and_the_port_comes_back(open_port, board):
    link = open_port()
    link.write(b"?")
    hear(link, b"?")
    board.unplug()
    with pytest.raises(Disconnected):
        hear(link, b"never")
    link.close()
    board.replug()

    def reopen():
        try:
            return open_port()
        except (DeviceNotFound, DeviceBusy, Disconnected):
            return None

    link = eventually(reopen)
    link.write(b"again")
    assert hear(link, b"again") == b"again"
