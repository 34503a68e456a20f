"""Firmware files and build folders, read into one model by their content."""

from boardhand.images.describe import describe
from boardhand.images.firmware import load_firmware
from boardhand.images.formats import load_image, raw_image
from boardhand.images.model import Firmware, Image, Part, Segment

__all__ = ["Firmware", "Image", "Part", "Segment", "describe", "load_firmware", "load_image", "raw_image"]
