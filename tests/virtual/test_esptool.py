"""Unmodified esptool, in a process of its own, against the virtual ESP32-C3."""

import subprocess
import sys

import pytest

from boardhand.virtual.esp import VirtualEsp32C3, demo_firmware
from boardhand.virtual.esp.firmware import flash_files
from boardhand.virtual.serve import serve
from tests.support import modem_lines
from tests.support.images import flatten, noise


def esptool(port, *arguments, env=None):
    command = [sys.executable, "-m", "esptool", "--port", port, *map(str, arguments)]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def demo(tmp_path):
    path = tmp_path / "demo.bin"
    path.write_bytes(flatten(flash_files(demo_firmware())))
    return path


def test_it_flashes_reads_and_erases(tmp_path, demo):
    data = demo.read_bytes() + noise(100_000)
    demo.write_bytes(data)
    env = modem_lines.environment()
    board = VirtualEsp32C3(mac="02:11:22:33:44:55", revision=101, flash_size=8 << 20)
    with board, modem_lines.serve(board) as port:
        board.flash.load(0, bytes(len(data)))
        output = esptool(port, "--baud", 921600, "write-flash", 0, demo, env=env)
        assert "revision v1.1" in output
        assert "02:11:22:33:44:55" in output
        assert board.flash.read(0, len(data)) == data
        assert board.running_app.partition == "factory"

        esptool(port, "read-flash", 1, len(data) - 1, tmp_path / "read.bin", env=env)
        assert (tmp_path / "read.bin").read_bytes() == data[1:]

        esptool(port, "erase-flash", env=env)
        assert board.flash.data == b"\xff" * (8 << 20)


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [
        ({}, ["--no-stub"], ["--compress"]),
        ({"usb_serial_jtag": True}, ["--before", "usb-reset"], []),
        ({"encryption": "development"}, [], ["--encrypt"]),
    ],
    ids=["rom", "usb-serial-jtag", "encrypted"],
)
def test_other_ways_to_flash_also_boot(demo, options, before, after):
    with VirtualEsp32C3(**options) as board, modem_lines.serve(board) as port:
        esptool(port, *before, "write-flash", *after, 0, demo, env=modem_lines.environment())
        assert board.running_app.partition == "factory"


@pytest.mark.parametrize("kind", ["socket"] if sys.platform == "win32" else ["socket", "pty"])
def test_without_lines_the_watchdog_starts_the_app(demo, kind):
    with VirtualEsp32C3() as board, serve(board, kind) as port:
        esptool(port, "--after", "watchdog-reset", "write-flash", 0, demo)
        assert board.running_app.partition == "factory"


def test_it_sees_the_security_state():
    board = VirtualEsp32C3(encryption="release", secure_boot=True, secure_download=True)
    with board, serve(board, "socket") as port:
        output = esptool(port, "get-security-info")
    for fact in ("Secure Boot: Enabled", "Flash Encryption: Enabled", "Secure Download Mode"):
        assert fact in output
