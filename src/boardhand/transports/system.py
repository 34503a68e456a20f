"""This machine's ports, USB devices and drives. Each kind is imported on first use."""

import sys

from boardhand.line import LineSettings
from boardhand.transports.protocols import Attachment, Drive, SerialTransport, UsbTransport


class SystemHost:
    """All instances are equal: there is one machine."""

    def scan(self) -> list[Attachment]:
        from boardhand.transports.scan import scan

        return scan()

    def open_serial(self, port: str, settings: LineSettings) -> SerialTransport:
        if port.lower().startswith("socket://"):
            from boardhand.transports.tcp import TcpTransport

            return TcpTransport(port)
        if port.lower().startswith("rfc2217://"):
            from boardhand.transports.rfc2217 import Rfc2217Transport

            return Rfc2217Transport(port, settings)
        if sys.platform != "win32" and "://" not in port:
            from boardhand.transports.tty import TtyTransport

            return TtyTransport(port, settings)
        from boardhand.transports.portable import open_portable

        return open_portable(port, settings)

    def open_usb(self, attachment: Attachment) -> UsbTransport:
        from boardhand.transports.libusb import LibusbTransport

        return LibusbTransport(attachment)

    def drives(self, attachment: Attachment) -> list[Drive]:
        from boardhand.transports.drives import mounted_drives

        return mounted_drives(attachment)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))
