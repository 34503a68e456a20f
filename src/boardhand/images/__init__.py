"""Firmware files and build folders, read into one model by their content."""

from importlib import import_module
from typing import TYPE_CHECKING

from boardhand.images.model import Firmware, Image, Part, Segment

__all__ = ["Firmware", "Image", "Part", "Segment", "describe", "load_firmware", "load_image", "raw_image"]

if TYPE_CHECKING:
    from boardhand.images.firmware import load_firmware
    from boardhand.images.formats import load_image, raw_image
    from boardhand.images.summary import describe
else:
    # Every command imports the model, but few read a file.
    _HOMES = {
        "describe": "summary",
        "load_firmware": "firmware",
        "load_image": "formats",
        "raw_image": "formats",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
