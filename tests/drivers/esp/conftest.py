from contextlib import ExitStack

import pytest

from boardhand.bench import Bench
from boardhand.virtual import VirtualHost
from boardhand.virtual.esp import VirtualEsp32C3


@pytest.fixture
def plug(tmp_path):
    """Plugs a virtual board in, and returns it with its device. `entry` is TOML for its bench entry."""
    with ExitStack() as stack:

        def plug(entry='board = "esp32c3"', *, make=VirtualEsp32C3, **options):
            board = stack.enter_context(make(**{"app": "ready\n"} | options))
            config = tmp_path / "boardhand.toml"
            config.write_text(f'[devices.dut]\nusb_path = "0-1"\n{entry}\n')
            return board, stack.enter_context(Bench.open(config, host=VirtualHost(board))).device("dut")

        yield plug
