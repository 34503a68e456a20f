"""Firmware files and build folders, read into one model by their content."""

from typing import TYPE_CHECKING

from boardhand import lazy

if TYPE_CHECKING:
    from boardhand.images.firmware import load_firmware
    from boardhand.images.formats import load_image, raw_image
    from boardhand.images.model import Firmware, Image, Part, Segment
    from boardhand.images.summary import describe
else:
    __getattr__ = lazy.exports(
        __name__,
        {
            "Firmware": "model",
            "Image": "model",
            "Part": "model",
            "Segment": "model",
            "describe": "summary",
            "load_firmware": "firmware",
            "load_image": "formats",
            "raw_image": "formats",
        },
    )

__all__ = ["Firmware", "Image", "Part", "Segment", "describe", "load_firmware", "load_image", "raw_image"]
