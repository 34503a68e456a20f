import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from boardhand import Bench
from boardhand.virtual import VirtualHost
from boardhand.virtual.probe import VirtualCortexM
from tests.support.needs import need_program


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    def build(source, script, *flags):
        folder = tmp_path_factory.mktemp("build")
        (folder / "link.ld").write_text(f"SECTIONS {{ {script} }}")
        options = [
            "-mcpu=cortex-m3",
            "-mthumb",
            "-g",
            "-Og",
            "-nostdlib",
            "-ffreestanding",
            "-Tlink.ld",
            *flags,
        ]
        command = [need_program("arm-none-eabi-gcc"), *options, Path(__file__).with_name(source), "-oout.elf"]
        subprocess.run(command, cwd=folder, check=True)
        return folder / "out.elf"

    return build


@pytest.fixture
def board():
    with VirtualCortexM() as board:
        yield board


@pytest.fixture
def connect(tmp_path):
    """Opens a new bench each time, on the same pretend machine."""
    hosts = {}
    with ExitStack() as stack:

        def connect(*boards, entry='board = "cortex-m"'):
            config = tmp_path / "boardhand.toml"
            config.write_text(f"[devices.dut]\n{entry}\n")
            host = hosts.setdefault(boards, VirtualHost(*boards))
            return stack.enter_context(Bench.open(config, host=host)).device("dut")

        yield connect
