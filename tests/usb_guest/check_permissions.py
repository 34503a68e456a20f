"""A user who is not root, under Debian's own udev rules. Each fix that boardhand names is tried."""

import re
import subprocess
from pathlib import Path

import pytest

from boardhand.errors import PermissionDenied
from boardhand.virtual import MockSerial
from boardhand.virtual.board import UsbIdentity
from boardhand.virtual.pico import VirtualPico, pico_program
from boardhand.virtual.stm32 import VirtualStm32
from tests.support.images import cortex_m_binary, noise
from tests.usb_guest.machine import udevadm


def findings(user):
    return user.boardhand("doctor")["data"]["findings"]


def test_a_tty_needs_its_group(machine, user):
    machine.plug(MockSerial(usb=UsbIdentity(0x10C4, 0xEA60)).on("ping\n", "pong\n"))
    refusal = user.boardhand("write", "ping")
    assert refusal["error"]["code"] == "permission_denied"
    group = re.search(r"usermod -aG (\w+)", refusal["error"]["hint"])[1]
    (finding,) = findings(user)
    assert "/dev/ttyUSB0" in finding["problem"]
    assert f"usermod -aG {group} " in finding["fix"]
    user.groups.append(group)
    user.boardhand("service", "stop")
    assert "pong" in user.boardhand("write", "ping", "--until", "pong")["data"]["text"]


def test_a_usb_device_needs_a_udev_rule(machine, user):
    stm32, image = VirtualStm32("dfu"), cortex_m_binary()
    (user.home / "image.bin").write_bytes(image)
    machine.plug(stm32)
    refusal = user.boardhand("flash", "image.bin")
    assert refusal["error"]["code"] == "permission_denied"
    user.groups.append(re.search(r"Join the group (\w+)", refusal["error"]["hint"])[1])
    user.boardhand("service", "stop")
    machine.add_rules(re.search(r"SUBSYSTEM==.*\"", refusal["error"]["hint"])[0])
    machine.pull()
    machine.plug(stm32)
    assert user.boardhand("flash", "image.bin", "--until", "firmware started")["data"]["verified"]
    assert stm32.flash.read(0, len(image)) == image


def test_the_doctors_commands_cure_a_missing_rule_and_a_missing_driver(machine, user):
    user.groups.append("dialout")
    machine.plug(VirtualStm32("dfu"), 1)
    machine.plug(MockSerial(usb=UsbIdentity(0x10C4, 0xEA60)), 2)
    subprocess.run(["rmmod", "cp210x"], check=True)
    driver, rule = findings(user)
    assert "1-2 has no driver" in driver["problem"]
    assert "may not open the USB device at 1-1" in rule["problem"]
    for line in f"{driver['fix']}\n{rule['fix']}".splitlines():
        if line.startswith(("sudo ", "echo ")):
            subprocess.run(line.replace("sudo ", ""), shell=True, check=True)
    udevadm("settle")
    assert findings(user) == []


def test_a_container_without_the_devices_file_is_not_blamed_on_the_cable(machine, bench):
    machine.plug(VirtualStm32("dfu"))
    number = int(Path("/sys/bus/usb/devices/1-1/devnum").read_text())
    Path(f"/dev/bus/usb/001/{number:03}").unlink()
    with pytest.raises(PermissionDenied, match="no file for it in /dev/bus/usb"):
        bench.device().flash(cortex_m_binary())


def test_without_a_rule_a_pico_is_flashed_through_its_drive(machine, user):
    pico, image = VirtualPico(), pico_program(noise(20_000))
    (user.home / "image.bin").write_bytes(image)
    user.groups.append("dialout")
    machine.mount_drives()
    machine.plug(pico)
    result = user.boardhand("flash", "image.bin", "--until", "ready")
    assert result["data"]["verified"] is False, result
    assert pico.flash.read(0, len(image)) == image
