"""The half of a device that talks: text and bytes, in and out."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boardhand.bench.connection import Connection
from boardhand.bench.history import History
from boardhand.bench.lines import lines_of
from boardhand.bench.matching import BytesMatcher, Matcher, TextMatcher, from_hex
from boardhand.bench.pages import DEFAULT_CHARS, Encoding, Pager, Reading, clipped, output_of
from boardhand.bench.recording import Recording, Since
from boardhand.bench.results import Boot
from boardhand.bench.stream import CHUNK_BYTES, CrashWatch, Stream, Wait, starting_cursor
from boardhand.catalog.entries import LineChanges
from boardhand.catalog.strict import validated
from boardhand.diagnosis import Diagnosis, Verdict, decode
from boardhand.errors import BootFailed, DeviceNotFound, InvalidArguments, Timeout
from boardhand.line import LineSettings
from boardhand.timeline.records import Kind, Record

if TYPE_CHECKING:
    from boardhand.bench.serial_view import SerialView
    from boardhand.bench.series import Series

WAIT_S = 10.0
REPLY_S = 1.0
BOOT_WATCH_S = 2.0
MODEL_PAGE_JSON_CHARS = 8000
"""A tool's result holds the text twice, and at most 20,000 characters."""


class Console:
    def __init__(self, connection: Connection) -> None:
        self.on_wait: Callable[[str, Reading, bool], None] | None = None
        """Told of each wait, also for a boot: its text, what it read, and whether it raises `BootFailed`."""
        self._connection = connection
        self._watches: list[CrashWatch] = []
        self._watches_lock = threading.Lock()
        self._sent_at = 0
        self._unawaited = range(0)
        """The cursors of the last boot's text, if it was watched with no `until`."""
        self._first_unanswered: int | None = None

    def listen(self) -> None:
        """Start recording the device's output, if it is plugged in."""
        if "console" in self._connection.target.board.capabilities:
            with suppress(DeviceNotFound):
                self._connection.open()

    def read(
        self,
        *,
        cursor: int | None = None,
        until: str | None = None,
        regex: bool = False,
        timeout_s: float | None = None,
        max_chars: int = DEFAULT_CHARS,
        encoding: Encoding = "text",
    ) -> Reading:
        """A page from `cursor`, or from where this caller left off; with `until`, up to its match."""
        matcher, pager = matcher_for(until, regex, encoding), self._pager(max_chars, encoding)
        stream = self._connection.stream()
        shown = starting_cursor(stream.port, cursor)
        start = max(shown, self._sent_at) if matcher and cursor is None else shown
        return self._receive(stream, shown, start, matcher, pager, timeout_s)

    def expect(self, text: str, timeout_s: float = WAIT_S) -> Reading:
        """Wait for `text`. After a `Timeout`, the next wait sees the same output again."""
        return self._expect(TextMatcher(text), timeout_s)

    def expect_regex(self, pattern: str, timeout_s: float = WAIT_S) -> Any:
        """As `expect`, for a regular expression. Returns its match object."""
        return self._expect(TextMatcher(pattern, regex=True), timeout_s).match

    def write(self, text: str, *, add_line_ending: bool = True) -> None:
        """Send a line and return at once. The next wait matches only later output, and not the echo."""
        stream = self._connection.stream()
        self._sent_at = self._connection.send(stream.port, self._line(stream, text, add_line_ending))

    def ask(
        self,
        text: str,
        *,
        until: str | None = None,
        regex: bool = False,
        timeout_s: float | None = None,
        add_line_ending: bool = True,
        max_chars: int = DEFAULT_CHARS,
        encoding: Encoding = "text",
    ) -> Reading:
        """Send, and return the reply: up to `until`, or else until the device pauses."""
        matcher, pager = matcher_for(until, regex, encoding), self._pager(max_chars, encoding)
        stream = self._connection.stream()
        data = from_hex(text) if encoding == "hex" else self._line(stream, text, add_line_ending)
        shown = starting_cursor(stream.port, None)
        start = self._connection.send(stream.port, data)
        return self._receive(stream, shown, start, matcher, pager, timeout_s)

    def write_bytes(self, data: bytes) -> None:
        """Send exactly these bytes. `read_bytes` then starts at the first write since it last ran."""
        sent_at = self._connection.send(self._connection.open(), data)
        if self._first_unanswered is None:
            self._first_unanswered = sent_at

    def read_bytes(
        self,
        count: int | None = None,
        *,
        until: bytes | None = None,
        quiet_s: float | None = None,
        timeout_s: float = WAIT_S,
    ) -> bytes:
        """Raw bytes, up to the first of: `count` of them, the end of `until`, or a pause of `quiet_s`."""
        if count is None and until is None and quiet_s is None:
            raise InvalidArguments("read_bytes needs to know when to stop.", "Give count, until or quiet_s.")
        port = self._connection.open()
        matcher = None if until is None else BytesMatcher(until)
        cursor = max(starting_cursor(port, None), self._first_unanswered or 0)
        deadline = time.monotonic() + timeout_s
        heard = bytearray()
        while len(heard) != count:
            left_s = max(0, deadline - time.monotonic())
            may_pause = quiet_s is not None and bool(heard) and quiet_s <= left_s
            wanted = CHUNK_BYTES if count is None else count - len(heard)
            records = port.read(cursor, wanted, quiet_s or 0 if may_pause else left_s)
            if not records and may_pause:
                break
            if not records or (left_s == 0 and records[0].time > time.time() - time.monotonic() + deadline):
                raise Timeout(
                    f"Only {len(heard)} bytes came within {timeout_s:g} s.",
                    "Check the request and the line settings, or wait longer.",
                    {"text": heard[-DEFAULT_CHARS:].hex()},
                )
            outputs = (record for record in records if record.kind is Kind.OUTPUT)
            found = matcher and next(filter(None, (matcher.feed(r.cursor, r.data) for r in outputs)), None)
            end = found.end if found else records[-1].end
            heard += output_of(clipped(records, cursor, end))
            cursor = end
            if found:
                break
        port.set_bookmark(cursor)
        self._first_unanswered = None
        return bytes(heard)

    def configure(self, /, **changes: Any) -> LineSettings:
        """Change baud, data_bits, parity, stop_bits, flow_control, dtr, rts or line_ending."""
        wanted = validated(LineChanges, changes, "Correct that setting.")
        with self._connection.turn():
            port = self._connection.open()
            port.configure(wanted.applied_to(port.status().settings))
            return port.status().settings

    def diagnose(self, elf: str | Path | None = None) -> Diagnosis:
        """Judge all that the device has said since its last reset or flash."""
        stream = self._connection.stream(required=False)
        *_, diagnosis = stream.diagnoses(stream.port.status().boot)
        if diagnosis.verdict is Verdict.SILENT:  # It may have died before the port was last opened.
            *_, diagnosis = stream.diagnoses(0)
        diagnosis = self._with_fault(diagnosis)
        return decode(diagnosis, Path(elf)) if elf else self._decoded(diagnosis)

    @property
    def cursor(self) -> int:
        """The end of the timeline now."""
        return self._recording().end

    def timeline(self, since: Since = 0) -> Iterator[Record]:
        """The stored output and marks, with their times and with secrets masked. Opens no port."""
        recording = self._recording()
        return recording.records(recording.cursor(since))

    def series(self, *names: str, since: Since = 0) -> dict[str, "Series"]:
        """The numbers in `name=value` pairs and Arduino plotter lines: all, or those named."""
        from boardhand.bench.series import Sampler, collect

        return collect(Sampler(names).samples(lines_of(self.timeline(since))))[0]

    def serial(self, timeout: float | None = REPLY_S) -> "SerialView":
        """A pyserial `Serial` on the shared port, for a library that speaks its own protocol."""
        from boardhand.bench.serial_view import SerialView

        return SerialView(self._connection, timeout)

    def _recording(self) -> Recording:
        return Recording(self._connection.key, self._connection.secrets)

    def _watch_boot(
        self, mark: int | None, restarted: bool, matcher: Matcher | None, timeout_s: float | None
    ) -> Boot:
        """What follows the mark of a reset or a flash."""
        stream = self._connection.stream(required=False)
        start = stream.port.status().end if mark is None else mark
        timeout_s = WAIT_S if timeout_s is None else timeout_s
        pager = self._pager(DEFAULT_CHARS, "text")
        began = time.monotonic()
        watch = CrashWatch()
        wait = Wait(stream, watch, start, pager)
        can_hear = "console" in self._connection.target.board.capabilities or self._connection.uses_rtt
        if can_hear and (restarted or matcher):
            wait.run(matcher, timeout_s if matcher else min(timeout_s, BOOT_WATCH_S))
        watched_s = time.monotonic() - began
        reading = wait.reading() if matcher else stream.page(start, pager, 0)
        if mark is not None or matcher:
            stream.port.set_bookmark(reading.cursor)
            self._unawaited = range(0) if matcher else range(start, reading.cursor)
        diagnosis = watch.watcher.diagnosis()
        diagnosis = self._decoded(diagnosis if reading.matched else self._with_fault(diagnosis))
        has_port = stream.port.status().port is not None or self._connection.uses_rtt
        ran_on = mark is None and diagnosis.verdict is Verdict.OK  # Output that is no boot.
        if ran_on or (diagnosis.verdict is Verdict.SILENT and not (restarted and has_port)):
            diagnosis = replace(diagnosis, verdict=Verdict.UNCHECKED, cause="")
        if self.on_wait:
            self.on_wait(str(matcher or ""), reading, diagnosis.verdict.failed)
        return Boot(diagnosis, reading, restarted, watched_s, awaited=matcher is not None)

    def _expect(self, matcher: Matcher, timeout_s: float) -> Reading:
        stream = self._connection.stream()
        shown = starting_cursor(stream.port, None)
        if shown == self._unawaited.stop:  # A script has not read what its flash or reset returned.
            shown = self._unawaited.start
        self._unawaited = range(0)
        try:
            pager = self._pager(DEFAULT_CHARS, "text")
            return self._receive(stream, shown, max(shown, self._sent_at), matcher, pager, timeout_s)
        except Timeout:
            stream.port.set_bookmark(shown)
            raise

    def _receive(
        self,
        stream: Stream,
        shown: int,
        start: int,
        matcher: Matcher | None,
        pager: Pager,
        timeout_s: float | None,
    ) -> Reading:
        skips_output = any(record.kind is Kind.OUTPUT for record in stream.between(shown, start))

        def delivered(reading: Reading) -> Reading:
            stream.port.set_bookmark(reading.cursor)
            if skips_output:
                return replace(reading, left_out=range(shown, max(start, reading.left_out.stop)))
            return reading

        if matcher is None:
            return delivered(stream.page(start, pager, REPLY_S if timeout_s is None else timeout_s))
        timeout_s = WAIT_S if timeout_s is None else timeout_s
        with self._watches_lock:  # Waits may overlap, and each needs a watch of its own.
            watch = self._watches.pop() if self._watches else CrashWatch()
        watch.catch_up(stream, shown, start)
        wait = Wait(stream, watch, start, pager)
        wait.run(matcher, timeout_s)
        reading = delivered(wait.reading())
        diagnosis = None if reading.matched else watch.watcher.diagnosis()
        self._watches.append(watch)
        if self.on_wait:
            self.on_wait(str(matcher), reading, wait.crashed)
        if diagnosis is None:
            return reading
        if wait.crashed:
            diagnosis = self._decoded(diagnosis)
            raise BootFailed(
                f"The firmware failed ({diagnosis.verdict}): {diagnosis.summary()}",
                "Fix the cause and flash again, or reset the device.",
                reading.as_data() | diagnosis.as_data(),
            )
        away = (
            "" if stream.port.status().port or self._connection.uses_rtt else " The device is disconnected."
        )
        raise Timeout(
            f"{matcher} did not come within {timeout_s:g} s.{away} {diagnosis.cause}".rstrip(),
            "Read the text that did come; then wait longer, or for something else.",
            reading.as_data() | (diagnosis.as_data() if diagnosis.cause else {}),
        )

    def _with_fault(self, diagnosis: Diagnosis) -> Diagnosis:
        probe = self._connection.probe
        return probe.with_fault(diagnosis) if probe else diagnosis

    def _decoded(self, diagnosis: Diagnosis) -> Diagnosis:
        """With the ELF of the board's last flash, where that helps."""
        if diagnosis.addresses and (elf := History.last_seen_on(self._connection.key).elf):
            with suppress(InvalidArguments):
                return decode(diagnosis, elf)
        return diagnosis

    def _line(self, stream: Stream, text: str, add_line_ending: bool) -> bytes:
        ending = stream.port.line_ending if add_line_ending else ""
        return (text if text.endswith(("\r", "\n")) else text + ending).encode(errors="replace")

    def _pager(self, max_chars: int, encoding: Encoding) -> Pager:
        if self._connection.for_model:
            return Pager(min(max_chars, MODEL_PAGE_JSON_CHARS), encoding, MODEL_PAGE_JSON_CHARS)
        return Pager(max_chars, encoding)


def matcher_for(until: str | None, regex: bool = False, encoding: Encoding = "text") -> Matcher | None:
    if until is None:
        return None
    if encoding == "text":
        return TextMatcher(until, regex)
    if regex:
        raise InvalidArguments("A regular expression cannot match hex.", "Give `until` as the exact bytes.")
    return BytesMatcher(from_hex(until))
