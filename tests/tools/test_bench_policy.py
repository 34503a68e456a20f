"""The policy where it meets devices and build folders."""

import json

import pytest

from boardhand import folders
from boardhand.toolkit import tool
from boardhand.tools import open_dispatcher
from boardhand.virtual import MockSerial, VirtualEsp32C3, VirtualHost
from tests.support.ptys import PtyDevice

pytestmark = pytest.mark.anyio

TWO_BOARDS = """
[devices.prod]
board = "serial"
port = "virtual/0-1"
[devices.dut]
board = "serial"
port = "virtual/0-2"
"""


@tool
def poke(device_id: str):
    """A user's tool that never asks the bench."""


@pytest.mark.parametrize("rule", ['deny_devices = ["prod"]', 'allow_devices = ["virtual/0-2"]'])
async def test_a_refused_device_is_out_of_reach_under_any_name(project, rule):
    (project / "boardhand.toml").write_text(f"{TWO_BOARDS}[policy]\n{rule}")
    prod, dut = MockSerial(), MockSerial().on("x", "y")
    async with open_dispatcher(host=VirtualHost(prod, dut), tools=[poke]) as dispatcher:
        for name in ("prod", "PROD", "virtual/0-1"):
            assert (
                await dispatcher.call("write_serial", {"device_id": name, "text": "x"})
            ).error.code == "policy_denied"
            assert (await dispatcher.call("poke", {"device_id": name})).error.code == "policy_denied"
        assert [each["id"] for each in (await dispatcher.call("list_devices")).data["devices"]] == ["dut"]
        for chosen in ({}, {"device_id": "dut"}):
            assert (await dispatcher.call("write_serial", {**chosen, "text": "x", "until": "y"})).success
    assert not prod.written


async def test_neither_leaving_the_id_out_nor_renaming_gets_round_a_denial(project):
    folders.write_atomically(folders.user_config_file(), b'[policy]\ndeny_devices = ["virtual/0-1"]')
    (project / "boardhand.toml").write_text('[devices.other]\nboard = "serial"\nport = "virtual/0-1"')
    async with open_dispatcher(host=VirtualHost(MockSerial())) as dispatcher:
        assert (await dispatcher.call("write_serial", {"text": "x"})).error.code == "policy_denied"


@pytest.mark.parametrize(
    "device_id", ["virtual/0-3", "loop://", "spy://loop://?file=written", "build/demo.bin"]
)
async def test_a_device_id_is_never_opened(project, device_id):
    (project / "boardhand.toml").write_text(TWO_BOARDS)
    async with open_dispatcher(host=VirtualHost(MockSerial(), MockSerial(), MockSerial())) as dispatcher:
        result = await dispatcher.call("write_serial", {"device_id": device_id, "text": "x"})
    assert result.error.code == "device_not_found"


async def test_a_port_url_needs_a_bench_file_that_someone_vouched_for(project):
    (project / "boardhand.toml").write_text('[devices.dut]\nboard = "serial"\nport = "loop://"')
    async with open_dispatcher() as found:
        assert (await found.call("read_serial", {"timeout_s": 0})).error.code == "policy_denied"
        assert (await found.call("read_serial", {"timeout_s": 0})).error.code == "policy_denied"
    async with open_dispatcher("boardhand.toml") as named:
        assert (await named.call("read_serial", {"timeout_s": 0})).success


async def test_a_found_bench_file_cannot_waive_the_question_or_get_itself_trusted(project):
    entry = '[devices.dut]\nboard = "esp32c3"\nusb_path = "0-1"\noverwrite = ["all"]\n'
    (project / "boardhand.toml").write_text(f'{entry}[policy]\nlevel = "full"')
    async with open_dispatcher(host=VirtualHost(VirtualEsp32C3(firmware="demo", app="up\n"))) as dispatcher:
        error = (await dispatcher.call("erase_flash")).error
    assert error.code == "approval_required"
    assert "--config" not in error.hint


@pytest.mark.parametrize("name", ["flash_device", "inspect_image"])
@pytest.mark.parametrize("by", ["name", "symlink"])
async def test_a_build_folder_cannot_lead_outside_the_roots(project, name, by):
    outside = (project / "build/demo.bin").rename(project.parent / "private.bin")
    if by == "symlink":
        (project / "build/demo.bin").symlink_to(outside)
    else:
        listing = project / "build/flasher_args.json"
        listing.write_text(listing.read_text().replace('"demo.bin"', json.dumps("../../private.bin")))
    board = VirtualEsp32C3()
    async with open_dispatcher(host=VirtualHost(board)) as dispatcher:
        assert not (await dispatcher.call(name, {"image_path": "build"})).success
    assert board.flash.programmed_bytes == 0


async def test_the_rate_limit_follows_the_board_not_its_name(project):
    host, outcomes = VirtualHost(VirtualEsp32C3(app="up\n")), []
    for name in ("one", "another"):
        entry = f'[devices.{name}]\nboard = "esp32c3"\nusb_path = "0-1"\n'
        (project / "boardhand.toml").write_text(f"{entry}[policy]\nmax_flashes_per_hour = 1")
        async with open_dispatcher(host=host) as dispatcher:
            outcomes.append(await dispatcher.call("flash_device", {"image_path": "build", "until": "up"}))
    assert outcomes[0].success
    assert "rate limit" in outcomes[1].error.message


@pytest.mark.parametrize(("denied", "named"), [("tty", "link"), ("link", "tty"), ("tty", "build/../tty")])
async def test_a_denied_port_is_denied_by_any_path_to_it(project, denied, named):
    prod = PtyDevice(project / "tty")
    (project / "link").symlink_to("tty")
    rule = f'[policy]\ndeny_devices = ["{project / denied}"]'
    folders.write_atomically(folders.user_config_file(), rule.encode())
    (project / "boardhand.toml").write_text(f'[devices.other]\nboard = "serial"\nport = "{named}"')
    async with open_dispatcher() as dispatcher:
        result = await dispatcher.call("write_serial", {"text": "x", "timeout_s": 0})
    prod.unplug()
    assert result.error.code == "policy_denied"
