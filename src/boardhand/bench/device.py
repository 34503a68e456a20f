"""A device on the bench: its console, and all that goes through its driver."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boardhand.bench.bootloader import Approve, Consent, Visit, visit_bootloader
from boardhand.bench.console import matcher_for
from boardhand.bench.controls import Controls
from boardhand.bench.files import check_new_file, write_file
from boardhand.bench.matching import Matcher
from boardhand.bench.results import Boot, FlashResult
from boardhand.bench.sources import CheckPath, File, Source, joined, load_source
from boardhand.bench.spans import backup_firmware, erasure, span_of
from boardhand.bench.wiring import BenchWiring, follow
from boardhand.bench.workflow import Progress
from boardhand.catalog.boards import Board
from boardhand.diagnosis import Verdict
from boardhand.drivers.protocols import MemoryReader, Recoverer, Resetter
from boardhand.errors import Unsupported
from boardhand.images.model import Firmware
from boardhand.timeline.records import Kind

if TYPE_CHECKING:
    from boardhand.bench.micropython import Python


class Device(Controls):
    @property
    def id(self) -> str:
        return self._connection.target.id

    @property
    def board(self) -> Board:
        return self._connection.target.board

    @property
    def python(self) -> "Python":
        """Code and files, where the console runs MicroPython or CircuitPython."""
        from boardhand.bench.micropython import Python

        return Python(self._connection)

    def __repr__(self) -> str:
        return f"<Device {self.id}: {self.board.name}>"

    def flash(
        self,
        source: Source,
        address: int | None = None,
        *,
        parts: Mapping[int | str, File | bytes] | None = None,
        until: str | None = None,
        timeout_s: float | None = None,
        dry_run: bool = False,
        reset: bool = True,
        overwrite: Collection[str] = (),
        approve: Approve | None = None,
        progress: Progress | None = None,
        check_path: CheckPath | None = None,
    ) -> FlashResult:
        """Write what differs, verify it, start it and judge the boot.

        `source` is a file, a build folder, bytes, or parts by address or partition name; `parts` go on
        top of it. Stored data is destroyed only in partitions that are named, or if `approve` says yes.
        """
        matcher = matcher_for(until)
        firmware = load_source(source, address, check_path)
        if parts:
            firmware = joined([firmware, load_source(parts, None, check_path)])
        named = [part.partition for part in firmware.parts if part.partition]
        consent = self._consent(approve, overwrite, *named)

        def program(visit: Visit) -> FlashResult:
            visit.restart = reset or dry_run
            return visit.program(firmware, consent, progress, dry_run=dry_run)

        return self._flash(program, firmware, matcher, timeout_s)

    def reset(self, *, until: str | None = None, timeout_s: float | None = None) -> Boot:
        """Restart the firmware and judge its boot. With no way to, the verdict is `unchecked`."""
        matcher = matcher_for(until)
        with self._wired("resetting") as wiring:
            if isinstance(driver := wiring.driver(), Resetter):
                driver.reset()
            else:
                wiring.reset_by_wire()
        boot = self._watch_boot(wiring.mark, wiring.mark is not None, matcher, timeout_s)
        follow(self._connection)
        if failure := boot.failure(boot.summary(), boot.as_data()):
            raise failure
        return boot

    def rollback(
        self,
        *,
        until: str | None = None,
        timeout_s: float | None = None,
        overwrite: Collection[str] = (),
        approve: Approve | None = None,
        progress: Progress | None = None,
    ) -> FlashResult:
        """Flash the last earlier image that booted well and has not crashed since."""

        def program(visit: Visit) -> FlashResult:
            if (entry := visit.history.fallback()) is None:
                raise Unsupported(
                    f"No earlier image is known to have booted well on {visit.board_name}.",
                    "Flash a good build.",
                )
            return visit.program(visit.history.firmware(entry), self._consent(approve, overwrite), progress)

        return self._flash(program, None, matcher_for(until), timeout_s)

    def erase_flash(
        self,
        address: int | None = None,
        size: int | None = None,
        *,
        partition: str | None = None,
        always_ask: bool = False,
        overwrite: Collection[str] = (),
        approve: Approve | None = None,
        progress: Progress | None = None,
    ) -> FlashResult:
        """Erase a range, a partition, every `data` partition, or with none of those the whole flash."""
        consent = self._consent(approve, overwrite, *(["all"] if partition and not always_ask else []))

        def program(visit: Visit) -> FlashResult:
            blanks, what = erasure(visit.session, address, size, partition)
            question = f"Erase {what} of {visit.board_name}?" if always_ask else ""
            return visit.program(blanks, consent, progress, question=question)

        return self._flash(program, None, None, None, watch=False)

    def read_flash(
        self,
        address: int | None = None,
        size: int | None = None,
        *,
        partition: str | None = None,
        progress: Progress | None = None,
    ) -> bytes:
        """A range, a partition, or the whole flash. The board restarts afterwards."""
        with self._visit("reading the flash") as visit:
            span = span_of(visit.session, address, size, partition)
            return visit.read(span.start, len(span), progress)

    def backup(self, path: File, *, progress: Progress | None = None) -> Path:
        """Save the whole flash as a new raw file, for `restore`."""
        check_new_file(Path(path))
        return write_file(Path(path), self.read_flash(progress=progress))

    def restore(
        self,
        path: File,
        *,
        until: str | None = None,
        timeout_s: float | None = None,
        overwrite: Collection[str] = (),
        approve: Approve | None = None,
        progress: Progress | None = None,
    ) -> FlashResult:
        """Put a `backup` back, byte for byte."""

        def program(visit: Visit) -> FlashResult:
            firmware = backup_firmware(Path(path), visit.session.info)
            return visit.program(firmware, self._consent(approve, overwrite), progress)

        return self._flash(program, None, matcher_for(until), timeout_s)

    def device_info(self) -> dict[str, Any]:
        """The chip, its MAC or unique id, partitions and security state. The board restarts afterwards."""
        with self._visit("identifying the chip") as visit:
            info = visit.session.info
            partitions = [
                vars(region) | {"address": hex(region.address)} for region in visit.session.regions()
            ]
        flash = {"flash_address": hex(info.flash.start), "flash_size": len(info.flash)}
        return {
            "chip": info.chip,
            "unique_id": info.unique_id,
            **flash,
            **info.details,
            "partitions": partitions,
        }

    def recover(self, *, approve: Approve | None = None) -> None:
        """Lift read protection, after a yes. The chip erases itself, and nothing can be saved first."""
        with self._wired("unlocking") as wiring:
            if not isinstance(driver := wiring.driver(), Recoverer):
                raise Unsupported(f"{self.id} has no protection that boardhand can lift.", "Just flash it.")
            Consent(approve).require(
                f"Unlock {self.id} ({wiring.board.name})? This erases its whole flash; nothing can be saved.",
                "A person can run it on a terminal.",
            )
            driver.recover()

    def read_memory(self, address: int, size: int) -> bytes:
        """Through the debug probe, without halting the core."""
        if probe := self._connection.probe:
            return probe.read_memory(address, size)
        with self._wired("reading memory") as wiring:
            if isinstance(driver := wiring.driver(self.board), MemoryReader):
                return driver.read_memory(address, size)
        raise Unsupported(f"{self.id} has no debug probe.", 'Give it one, as board = "cortex-m".')

    def hold(self, purpose: str = "held by a script", wait_s: float = 0) -> AbstractContextManager[None]:
        """Keep the device to this bench: others may read it, but not write, flash or reset."""
        return self._connection.open(required=False, wait_s=wait_s).lease(purpose, wait_s)

    def _consent(self, approve: Approve | None, overwrite: Collection[str], *named: str) -> Consent:
        by_operator = self._connection.target.entry.overwrite if self._connection.trusted else ()
        return Consent(
            approve, [*([overwrite] if isinstance(overwrite, str) else overwrite), *named, *by_operator]
        )

    @contextmanager
    def _wired(self, purpose: str) -> Iterator[BenchWiring]:
        with self._connection.exclusive(purpose) as port, BenchWiring(self._connection, port) as wiring:
            yield wiring

    @contextmanager
    def _visit(self, purpose: str) -> Iterator[Visit]:
        with self._wired(purpose) as wiring, visit_bootloader(self._connection, wiring, None) as visit:
            yield visit

    def _flash(
        self,
        program: Callable[[Visit], FlashResult],
        firmware: Firmware | None,
        matcher: Matcher | None,
        timeout_s: float | None,
        watch: bool = True,
    ) -> FlashResult:
        connection = self._connection
        cycled = self._cycle_if_absent()
        # The lease lasts through the boot, so that the verdict is about this flash alone.
        with connection.exclusive("flashing") as port:
            with (
                BenchWiring(connection, port, cycled) as wiring,
                visit_bootloader(connection, wiring, firmware) as visit,
            ):
                result = program(visit)
            if visit.entry is None:
                return result
            mark = port.mark(Kind.FLASH, result.image_sha256[:12]) if wiring.mark is None else wiring.mark
            port.set_bookmark(mark)
            visit.entry.update(timeline=connection.key, cursor=mark)
            if not (watch and visit.restart):
                visit.history.save()
                return result
            boot = self._watch_boot(mark, wiring.mark is not None, matcher, timeout_s)
            follow(connection)
            result = replace(result, boot=boot)
            if firmware and boot.verdict is Verdict.SILENT:
                result = replace(result, notes=result.notes + _why_silent(firmware, wiring.settings.baud))
            failure = boot.failure(result.summary(), result.as_data())
            if boot.verdict in (Verdict.CRASHED, Verdict.BOOT_LOOP):
                visit.entry["booted_well"] = False
            elif boot.verdict is Verdict.OK and failure is None:
                visit.entry["booted_well"] = True
            visit.history.save()
        if failure:
            raise failure
        return result


def _why_silent(firmware: Firmware, baud: int) -> tuple[str, ...]:
    if firmware.console == "none":
        return ("The build has its console turned off.",)
    if firmware.console_baud not in (None, baud) and firmware.console in (None, "uart"):
        return (f"The build's console runs at {firmware.console_baud} baud, and the port at {baud}.",)
    if firmware.console:
        return (
            f"The build sends its console to {firmware.console.upper()}; check that this port is that one.",
        )
    return ()
