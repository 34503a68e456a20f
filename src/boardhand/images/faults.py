"""The refusals that every format shares."""

from boardhand.errors import ImageInvalid

_AGAIN = "Build, copy or download it again."


def truncated(what: str, detail: str) -> ImageInvalid:
    return ImageInvalid(f"{what} is truncated: {detail}.", _AGAIN)


def damaged(what: str, detail: str) -> ImageInvalid:
    return ImageInvalid(f"{what} is damaged: {detail}.", _AGAIN)
