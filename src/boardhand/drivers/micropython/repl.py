"""The raw REPL and raw-paste mode (MicroPython's docs/reference/repl.rst and shared/runtime/pyexec.c)."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from boardhand import cancel
from boardhand.errors import BoardhandError, InvalidArguments, Timeout
from boardhand.transports.protocols import SerialTransport

MAX_CODE_BYTES = 1 << 20
MAX_OUTPUT_BYTES = 4 << 20
ANSWER_S = 5.0

RAW_MODE, FRIENDLY_MODE, INTERRUPT, END = b"\x01", b"\x02", b"\x03", b"\x04"
RAW_PASTE = b"\x05A\x01"
WINDOW_FREE = b"\x01"

# Without raw-paste there is no flow control, and a micro:bit buffers only 64 bytes.
PLAIN_CHUNK_BYTES = 32
PLAIN_PAUSE_S = 0.01

_RAW_BANNER = rb"raw REPL; CTRL-B to exit\r*\n>"
# After sys.exit() most ports do a soft reset, and come back to the raw REPL.
_RESULT_END = re.compile(rb">|.*soft reboot.*" + _RAW_BANNER, re.DOTALL)
_INTERRUPTED = re.compile(rb"Traceback \(most recent call last\)|\r*\n>>> |>>> |raw REPL; ")


class PythonError(InvalidArguments):
    """The code raised on the board. `data` holds its `output` and `traceback`."""


class Repl:
    """Inside `with`, the board's program is stopped and code can be run. It is left at the `>>>` prompt."""

    def __init__(self, port: SerialTransport, overhear: Callable[[bytes], None] = lambda _: None) -> None:
        """`overhear` is given what the board's own program printed before it was stopped."""
        self._port = port
        self._overhear = overhear
        self._heard = bytearray()
        self._can_paste = True

    def __enter__(self) -> Self:
        self.enter()
        return self

    def __exit__(self, *_: object) -> None:
        with cancel.cancel_scope(None), suppress(BoardhandError):
            self._leave()

    def enter(self, timeout_s: float = ANSWER_S) -> None:
        # Repeated, since a port may drop input with the interrupt, and CircuitPython first wants any key.
        for wait_s in cancel.slices(timeout_s, step_s=0.25):
            self._port.write(INTERRUPT + RAW_MODE)
            if found := self._find(_RAW_BANNER, wait_s):
                self._overhear(_INTERRUPTED.split(found.string[: found.start()], maxsplit=1)[0])
                break
        else:
            self._overhear(bytes(self._heard))
            raise Timeout(
                f"No MicroPython prompt answered within {timeout_s:g} s.",
                "Check that the board runs MicroPython or CircuitPython, and at this baud rate. "
                "If its program ignores Ctrl-C, reset it.",
            )
        self._port.write(b"pass" + END)  # Its answer lies behind any banner that a repeat caused.
        self._expect(rb"OK[^\x04]*\x04\x04>")

    def run(self, code: str, timeout_s: float = 10, max_bytes: int = MAX_OUTPUT_BYTES) -> str:
        """Run `code` and return what it printed. Past either limit it is interrupted."""
        try:
            self.start(code)
            result = self._result(timeout_s, max_bytes)
        except cancel.Cancelled:
            with cancel.cancel_scope(None), suppress(BoardhandError):
                self._interrupt()
            raise
        if result is None:
            raise self._overrun(timeout_s, max_bytes)
        output, traceback = result
        if traceback:
            raise PythonError(
                f"The code failed on the board:\n{traceback.rstrip()}",
                "Correct the cause on the traceback's last line.",
                {"output": output, "traceback": traceback},
            )
        return output

    def start(self, code: str) -> None:
        """Hand the code over and do not wait for it: for code that restarts the board."""
        source = encode_source(code)
        if self._can_paste:
            self._port.write(RAW_PASTE)
            self._can_paste = self._expect(rb"R\x01|R\x00>|" + _RAW_BANNER)[0] == b"R\x01"
        if self._can_paste:
            self._paste(source)
        else:
            self._type(source)

    def soft_reset(self, before: Callable[[], None]) -> None:
        """Restart the interpreter from its normal prompt; from the raw one it would skip main.py."""
        self.enter()
        self._leave()
        before()
        self._port.write(END)

    def _leave(self) -> None:
        self._port.write(FRIENDLY_MODE)
        self._find(rb">>> ", 1)  # On the timeline, this banner would look like a restart.

    def _paste(self, source: bytes) -> None:
        window = free = int.from_bytes(self._expect(rb"(?s)..")[0], "little")
        sent = 0
        while sent < len(source):
            if free:
                self._port.write(source[sent : sent + free])
                sent, free = sent + free, 0
            elif self._expect(rb"[\x01\x04]")[0] == WINDOW_FREE:
                free = window
            else:  # The compiler has met an error, and wants no more.
                self._port.write(END)
                return
        self._port.write(END)
        self._expect(END)

    def _type(self, source: bytes) -> None:
        for start in range(0, len(source), PLAIN_CHUNK_BYTES):
            self._port.write(source[start : start + PLAIN_CHUNK_BYTES])
            cancel.sleep(PLAIN_PAUSE_S)
        self._port.write(END)
        self._expect(rb"OK")

    def _result(self, timeout_s: float, max_bytes: int) -> tuple[str, str] | None:
        """Output and traceback each end with 0x04. Search from the end: output may hold one too."""
        for wait_s in cancel.slices(timeout_s):
            if self._finished() or len(self._heard) > max_bytes:
                break
            self._heard += self._port.read(wait_s)
        if not self._finished():
            return None
        output, traceback, _ = bytes(self._heard).rsplit(END, 2)
        self._heard.clear()
        return _text(output), _text(traceback)

    def _finished(self) -> bool:
        if not self._heard.endswith(b">"):
            return False
        last = self._heard.rfind(END)
        return last > 0 and END in self._heard[:last] and bool(_RESULT_END.fullmatch(self._heard, last + 1))

    def _interrupt(self) -> tuple[str, str] | None:
        self._port.write(INTERRUPT)
        return self._result(2, max_bytes=len(self._heard) + MAX_OUTPUT_BYTES)

    def _overrun(self, timeout_s: float, max_bytes: int) -> BoardhandError:
        flooded = len(self._heard) > max_bytes
        cause = f"printed more than {max_bytes:,} bytes" if flooded else f"still ran after {timeout_s:g} s"
        if (result := self._interrupt()) is None:
            return Timeout(
                f"The code {cause}, and the board did not answer an interrupt.",
                "It may have restarted; if not, reset it.",
                {"output": _text(bytes(self._heard)), "traceback": ""},
            )
        return (InvalidArguments if flooded else Timeout)(
            f"The code {cause}, and was interrupted.",
            "Print less." if flooded else "Allow more time. A program that never ends belongs in main.py.",
            {"output": result[0], "traceback": result[1]},
        )

    def _expect(self, pattern: bytes) -> re.Match[bytes]:
        if found := self._find(pattern, ANSWER_S):
            return found
        raise Timeout("The board's REPL stopped answering.", "Reset the board and try again.")

    def _find(self, pattern: bytes, timeout_s: float) -> re.Match[bytes] | None:
        """Consume what was heard up to the end of the match."""
        found = re.search(pattern, bytes(self._heard))
        for wait_s in cancel.slices(timeout_s):
            if found:
                break
            del self._heard[:-MAX_OUTPUT_BYTES]
            self._heard += self._port.read(wait_s)
            found = re.search(pattern, bytes(self._heard))
        if found:
            del self._heard[: found.end()]
        return found


def encode_source(code: str) -> bytes:
    """The bytes to send. They end in a newline, because an empty command means a soft reset."""
    if control := re.search("[\x00-\x05\ud800-\udfff]", code):
        raise InvalidArguments(
            f"The code holds the character {control[0]!a}, which cannot pass through the REPL.",
            "Write it as an escape inside a string.",
        )
    source = code.removeprefix("\ufeff").encode() + b"\n"
    if len(source) > MAX_CODE_BYTES:
        raise InvalidArguments(
            f"The code is longer than {MAX_CODE_BYTES:,} bytes.",
            "Put it on the board as a file, and import it.",
        )
    return source


def _text(data: bytes) -> str:
    return re.sub(r"\r{1,2}\n", "\n", data.decode(errors="replace"))
