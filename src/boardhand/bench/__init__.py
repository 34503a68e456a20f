"""Discovery, identity, the console and the one flash workflow."""

from boardhand.bench.bench import Bench
from boardhand.bench.device import Device

__all__ = ["Bench", "Device"]
