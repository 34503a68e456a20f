"""A pretend machine to plug virtual boards into: `Bench.open(host=VirtualHost(board))`."""

from collections.abc import Callable

from boardhand.errors import DeviceNotFound
from boardhand.line import LineSettings
from boardhand.transports.protocols import Attachment, Drive, SerialTransport, UsbTransport
from boardhand.virtual.board import VirtualBoard
from boardhand.virtual.faults import FaultyDrive, FaultyUsb


class VirtualHost:
    """A port's name changes with each enumeration, as it can on a real machine."""

    def __init__(self, *boards: VirtualBoard) -> None:
        self.boards: dict[str, VirtualBoard] = {}
        for board in boards:
            self.plug(board)

    def plug(self, board: VirtualBoard, usb_path: str | None = None) -> str:
        """Plug a board into the next free socket, or into `usb_path`; returns the path."""
        usb_path = usb_path or f"0-{len(self.boards) + 1}"
        self.boards[usb_path] = board
        return usb_path

    def scan(self) -> list[Attachment]:
        return [_attachment(path, board) for path, board in list(self.boards.items()) if board.present]

    def open_serial(self, port: str, settings: LineSettings) -> SerialTransport:
        for path, board in list(self.boards.items()):
            if board.present and port in _attachment(path, board).ports:
                return board.connect(settings)
        raise DeviceNotFound(f"There is no port {port}.", "Plug the virtual board in.")

    def open_usb(self, attachment: Attachment) -> UsbTransport:
        board = self._board_at(attachment)
        return FaultyUsb(board.open_usb(), board.faults, _still_enumerated(board))

    def drives(self, attachment: Attachment) -> list[Drive]:
        board = self._board_at(attachment)
        return [FaultyDrive(drive, board.faults, _still_enumerated(board)) for drive in board.drives()]

    def debug_probes(self) -> list[object]:
        boards = [board for board in list(self.boards.values()) if board.present]
        return [board.debug_probe() for board in boards if hasattr(board, "debug_probe")]

    def _board_at(self, attachment: Attachment) -> VirtualBoard:
        board = self.boards.get(attachment.usb_path or "")
        if board is None or not board.present:
            raise DeviceNotFound(f"Nothing is plugged in at {attachment.usb_path}.", "Plug the board in.")
        return board


def _still_enumerated(board: VirtualBoard) -> Callable[[], bool]:
    generation = board.generation
    return lambda: board.generation == generation


def _attachment(path: str, board: VirtualBoard) -> Attachment:
    usb = board.usb
    if usb is None:
        return Attachment((f"virtual/{path}",), path)
    ports = (f"virtual/{path}.{board.generation}",) if usb.has_serial_port else ()
    return Attachment(ports, path, usb.vid, usb.pid, usb.serial_number, usb.product)
