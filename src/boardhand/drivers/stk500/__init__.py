"""Arduino Uno, Nano and Mega, through their STK500 bootloaders."""

from boardhand.drivers.stk500.driver import Stk500Driver

__all__ = ["Stk500Driver"]
