"""Break one flash at a chosen exchange, and see what the board is left with."""

from boardhand import Bench
from boardhand.errors import BoardhandError
from boardhand.virtual.host import VirtualHost


def flash_with_fault(board, image, exchange, fault, position):
    """The error, if any, and the flash as it was left. The next flash must succeed in either case."""
    with board, Bench.open(host=VirtualHost(board)) as bench:
        device = bench.device()
        board.faults.at(exchange, fault, position=position)
        try:
            assert device.flash(image, reset=False).verified
            failure = None
        except BoardhandError as error:
            failure = error
        after_fault = bytes(board.flash.data)
        assert board.faults.fired
        board.faults.clear()
        if not board.present:
            board.replug()
        assert device.flash(image, reset=False).verified
        return failure, after_fault
