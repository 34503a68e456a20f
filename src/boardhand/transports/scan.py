"""What is plugged in: pyserial's ports joined with pyusb's devices. Nothing is opened."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from serial.tools import list_ports

from boardhand.errors import Disconnected
from boardhand.transports.libusb import usb_devices
from boardhand.transports.protocols import Attachment

SYSFS = Path("/sys")
_HUB_CLASS = 9
_NOT_BOARDS = re.compile(r"Bluetooth|debug-console|wlan-debug")  # macOS always has these


def scan() -> list[Attachment]:
    found: dict[str, Attachment] = {}
    for port in sorted(_serial_ports(), key=_interface_order):
        usb_path = (port.location or "").partition(":")[0] or None
        if port.vid is None:
            if not _is_phantom(port.device):
                found[port.device] = Attachment((port.device,))
        elif usb_path in found:
            found[usb_path] = replace(found[usb_path], ports=(*found[usb_path].ports, port.device))
        else:
            found[usb_path or port.device] = Attachment(
                (port.device,), usb_path, port.vid, port.pid, port.serial_number or None, port.product
            )
    # Outside Linux, pyserial and libusb may number the buses differently.
    with_ports = {(each.vid, each.pid, _hub_ports(each.usb_path)) for each in found.values()}
    for usb_path, device in usb_devices().items():
        known = not SYSFS.is_dir() and (device.idVendor, device.idProduct, _hub_ports(usb_path)) in with_ports
        if usb_path not in found and not known and device.bDeviceClass != _HUB_CLASS:
            # Asking the device for its strings would open it, but Linux has them on file.
            strings = (_attribute(f"bus/usb/devices/{usb_path}/{name}") for name in ("serial", "product"))
            found[usb_path] = Attachment((), usb_path, device.idVendor, device.idProduct, *strings)
    return list(found.values())


def _serial_ports() -> list[Any]:
    # pyserial fails on a device that is unplugged while it reads its attributes.
    for _ in range(3):
        with suppress(TypeError, ValueError, OSError):
            return list(list_ports.comports())
    raise Disconnected("The serial ports keep changing while they are listed.", "Check the hub, and retry.")


def _interface_order(port: Any) -> list[list[int]]:
    """A location is `1-1.4:1.2` for interface 2. ttyACM10 comes after ttyACM9."""
    return [[int(n) for n in re.findall(r"\d+", text)] for text in (port.location or "", port.device)]


def _hub_ports(usb_path: str | None) -> str:
    return (usb_path or "").partition("-")[2]


def _is_phantom(device: str) -> bool:
    """Linux makes ttyS nodes whether or not there is a UART; type 0 says that there is none."""
    name = Path(device).name
    return bool(_NOT_BOARDS.search(name)) or _attribute(f"class/tty/{name}/type") == "0"


def _attribute(path: str) -> str | None:
    try:
        return (SYSFS / path).read_text(errors="replace").strip() or None
    except OSError:
        return None
