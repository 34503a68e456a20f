"""Resets a board of unknown family through its USB adapter's modem lines."""

from boardhand import cancel
from boardhand.drivers.protocols import Wiring

PULSE_S = 0.1


class AdapterDriver:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring

    def reset(self) -> None:
        """One pulse serves both circuits: RTS alone holds an ESP in reset, DTR's edge resets an Uno."""
        wiring = self._wiring
        link = wiring.serial()
        if wiring.set_line("reset", True):
            cancel.sleep(PULSE_S)
            wiring.booting()
            wiring.set_line("reset", False)
        elif link.has_modem_lines:
            link.set_lines(dtr=False, rts=True)
            cancel.sleep(PULSE_S)
            wiring.booting()
            link.set_lines(dtr=False, rts=False)
            cancel.sleep(PULSE_S)  # An ESP must have read its boot pin before DTR moves again.
            link.set_lines(dtr=True, rts=True)
