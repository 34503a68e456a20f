"""Finds a board's driver among the `boardhand.drivers` entry points."""

from collections.abc import Callable
from functools import cache

from boardhand.drivers.protocols import Wiring
from boardhand.errors import Unsupported


@cache
def driver_named(name: str) -> Callable[[Wiring], object]:
    from importlib.metadata import entry_points

    for point in entry_points(group="boardhand.drivers", name=name):
        driver: Callable[[Wiring], object] = point.load()
        return driver
    raise Unsupported(f"No driver named {name!r} is installed.", "Install the package that provides it.")
