"""The part of a device that moves things: its pins, its power, and an instrument's settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from boardhand.bench.bootloader import Approve
from boardhand.bench.connection import BUSY_WAIT_S, QUEUE_WAIT_S
from boardhand.bench.console import Console, matcher_for
from boardhand.bench.results import Boot
from boardhand.bench.wiring import follow
from boardhand.catalog.automation import PinMode
from boardhand.errors import DeviceNotFound
from boardhand.ports.protocols import Port

if TYPE_CHECKING:
    from boardhand.bench.instrument import Measurement
    from boardhand.bench.pins import Pins
    from boardhand.bench.power import DevicePower
    from boardhand.bench.supply import SupplyState
    from boardhand.drivers.pins import AdcReading


class Controls(Console):
    def gpio_read(self, pin: int | str) -> int:
        """`pin` is a number, or a name from the bench file. By its name, an active-low pin is 1 when low."""
        return self._pins.read(pin)

    def gpio_write(self, pin: int | str, value: int) -> None:
        self._pins.write(pin, value)

    def gpio_pulse(self, pin: int | str, duration_s: float, value: int = 1) -> None:
        """Hold `value` for a time, then the other one."""
        self._pins.pulse(pin, duration_s, value)

    def gpio_mode(self, pin: int | str, mode: PinMode = "input") -> None:
        """Stop driving the pin, and make it an input."""
        self._pins.set_mode(pin, mode)

    def adc_read(self, pin: int | str) -> "AdcReading":
        return self._pins.read_adc(pin)

    def power_off(self) -> None:
        with self._power() as (power, port):
            power.off(port)

    def power_on(
        self, *, until: str | None = None, timeout_s: float | None = None, approve: Approve | None = None
    ) -> Boot | None:
        """Switch the power on and judge the boot. None if it was on already."""
        return self._power_up(lambda power, port: power.on(port, approve), until, timeout_s)

    def power_cycle(
        self,
        *,
        off_s: float | None = None,
        until: str | None = None,
        timeout_s: float | None = None,
        approve: Approve | None = None,
    ) -> Boot:
        """Switch the power off and on, and judge the boot as `reset` does."""
        boot = self._power_up(lambda power, port: power.cycle(port, approve, off_s), until, timeout_s)
        assert boot is not None
        return boot

    def set_supply(
        self,
        *,
        volts: float | None = None,
        amps: float | None = None,
        output: bool | None = None,
        approve: Approve | None = None,
    ) -> "SupplyState":
        """Change what is given, within the limits, and return the settings as they read back."""
        from boardhand.bench.supply import supply_for

        return supply_for(self._connection).set(volts, amps, output, approve)

    def measure(self, quantity: str = "volts") -> "Measurement":
        from boardhand.bench.supply import instrument_for

        return instrument_for(self._connection).measure(quantity)

    def send_scpi(self, command: str, *, approve: Approve | None = None) -> str:
        """Returns the reply, if any. Limits hold, and what cannot be checked against them needs a yes."""
        from boardhand.bench.supply import instrument_for

        return instrument_for(self._connection).send(command, approve)

    @cached_property
    def _pins(self) -> "Pins":
        from boardhand.bench.pins import Pins

        return Pins(self._connection)

    @contextmanager
    def _power(self) -> Iterator[tuple["DevicePower", Port]]:
        """Unlike `Connection.exclusive`, for a device that may be off the bus."""
        from boardhand.bench.power import DevicePower

        connection = self._connection
        with connection.turn("switching its power", QUEUE_WAIT_S):
            connection.refresh()
            port = connection.open(required=False)
            with port.lease("switching its power", BUSY_WAIT_S):
                yield DevicePower(connection), port

    def _cycle_if_absent(self) -> bool:
        """Before a flash: a board that has dropped off the bus gets its one power cycle now."""
        connection, entry = self._connection, self._connection.target.entry
        allowed = entry.power and entry.power.cycle_if_unanswered
        if not allowed or entry.flash_port or entry.probe or connection.find_again():
            return False
        with self._power() as (power, port):
            power.cycle(port, approve=None)
            power.await_port(port)
        if not connection.find_again():
            raise DeviceNotFound(
                f"{connection.target.id} is not plugged in, and a power cycle did not bring it back.",
                "Check its cable, and its `power` in the bench file.",
            )
        return True

    def _power_up(
        self, start: Callable[["DevicePower", Port], int | None], until: str | None, timeout_s: float | None
    ) -> Boot | None:
        matcher = matcher_for(until)
        with self._power() as (power, port):
            if (mark := start(power, port)) is None:
                return None
            if matcher is None and "console" in self._connection.target.board.capabilities:
                power.await_port(port)
            boot = self._watch_boot(mark, True, matcher, timeout_s)
            follow(self._connection)
        if failure := boot.failure(boot.summary(), boot.as_data()):
            raise failure
        return boot
