"""A virtual ESP32-C3 board that unmodified esptool can flash, and the firmware that it can run."""

from boardhand.virtual.esp.board import VirtualEsp32C3
from boardhand.virtual.esp.console import Console
from boardhand.virtual.esp.firmware import demo_firmware
from boardhand.virtual.esp.timing import Timing

__all__ = ["Console", "Timing", "VirtualEsp32C3", "demo_firmware"]
