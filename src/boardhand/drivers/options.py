"""A driver's own settings, from the board file and the bench entry."""

from typing import TypeVar

from pydantic import ValidationError

from boardhand.catalog.strict import StrictModel, explain
from boardhand.drivers.protocols import Wiring
from boardhand.errors import InvalidArguments

Options = TypeVar("Options", bound=StrictModel)

_OF_THE_PROBE = ("probe", "target", "pack")


def read_options(model: type[Options], wiring: Wiring) -> Options:
    own = {key: value for key, value in wiring.options.items() if key not in _OF_THE_PROBE}
    try:
        return model.model_validate(own)
    except ValidationError as error:
        raise InvalidArguments(
            f"The options of board {wiring.board.name!r}: {explain(error, model)}",
            "Correct the device's entry in boardhand.toml.",
        ) from None
