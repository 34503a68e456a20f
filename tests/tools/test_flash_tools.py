import json
import shutil

import anyio
import pytest

from boardhand import folders
from boardhand.toolkit import ToolContext
from boardhand.tools import open_dispatcher
from boardhand.virtual import VirtualEsp32C3, VirtualHost

pytestmark = pytest.mark.anyio

NVS, KEYS = 0x9000, b"calibration"
BOOT = {"until": "ready"}


@pytest.fixture
def board():
    with VirtualEsp32C3(app="ready\n", flash_size=2 << 20) as board:
        yield board


@pytest.fixture
async def dispatcher(board):
    async with open_dispatcher(host=VirtualHost(board)) as dispatcher:
        yield dispatcher


@pytest.fixture
async def flashed(dispatcher, board):
    result = await dispatcher.call("flash_device", {"image_path": "build", **BOOT})
    assert result.success, result.output
    board.flash.load(NVS, KEYS)
    return result


def saying(answer):
    return ToolContext(approver=lambda request: answer)


async def test_a_flash_is_verified_heard_and_audited(dispatcher, flashed):
    assert (flashed.data["verified"], flashed.data["verdict"]) == (True, "ok")
    assert flashed.data["text"].startswith("ESP-ROM:")
    assert json.loads(dispatcher.audit.path.read_text())["image_sha256"] == flashed.data["image_sha256"]
    assert (await dispatcher.call("flash_device", {"image_path": "build", **BOOT})).data["bytes_written"] == 0
    assert (await dispatcher.call("reset_device", BOOT)).data["verdict"] == "ok"
    assert (await dispatcher.call("diagnose_log")).data["verdict"] == "ok"
    assert (await dispatcher.call("device_info")).data["chip"] == "esp32c3"


async def test_an_erase_needs_a_yes_to_a_question_that_names_the_loss(dispatcher, flashed, board):
    unasked = await dispatcher.call("erase_flash", {"partition": "nvs"})
    assert unasked.error.code == "approval_required"
    assert "nvs" in unasked.error.message and "esp32c3" in unasked.error.message
    assert "boardhand call erase_flash" in unasked.error.hint
    assert not (await dispatcher.call("erase_flash", {}, saying(False))).success
    assert board.flash.read(NVS, len(KEYS)) == KEYS

    assert (
        await dispatcher.call("erase_flash", {"address": "0x9000", "size": "0x1000"}, saying(True))
    ).success
    assert board.flash.read(NVS, 4) == b"\xff" * 4


async def test_a_flash_is_no_way_round_the_question(dispatcher, flashed, board, project):
    (project / "blank.bin").write_bytes(b"x" * 4096)
    result = await dispatcher.call("flash_device", {"image_path": "blank.bin", "address": NVS})
    assert result.error.code == "approval_required"
    assert board.flash.read(NVS, len(KEYS)) == KEYS


async def test_a_backup_is_restored(dispatcher, flashed, board, project):
    read = await dispatcher.call("read_flash", {"address": "0x9000", "size": len(KEYS)})
    assert bytes.fromhex(read.data["hex"]) == KEYS
    assert (await dispatcher.call("backup_flash", {"output_path": "all.bin"})).data["size"] == 2 << 20
    for name in ("backup_flash", "read_flash"):
        assert "exists already" in (await dispatcher.call(name, {"output_path": "all.bin"})).output
        assert (await dispatcher.call(name, {"output_path": "boardhand.toml"})).error.code == "policy_denied"

    board.flash.erase(NVS, 4096)
    assert (await dispatcher.call("restore_flash", {"image_path": "all.bin", **BOOT}, saying(True))).success
    assert board.flash.read(NVS, len(KEYS)) == KEYS


async def test_a_rollback_brings_the_earlier_build_back(dispatcher, flashed, project):
    shutil.copytree(folders.shipped("firmware/prebuilt") / "demo-faulty", project / "next")
    assert (await dispatcher.call("flash_device", {"image_path": "next", **BOOT})).success
    assert (await dispatcher.call("rollback_device", BOOT)).data["image_sha256"] == flashed.data[
        "image_sha256"
    ]


async def test_a_flash_that_is_cancelled_leaves_the_board_usable(dispatcher):
    def cancel_midway(done, total, message):
        anyio.from_thread.run_sync(ctx.cancel)

    ctx = ToolContext(on_progress=cancel_midway)
    assert (await dispatcher.call("flash_device", {"image_path": "build"}, ctx)).error.code == "cancelled"
    flashed = (await dispatcher.call("flash_device", {"image_path": "build", **BOOT})).data
    assert flashed["verdict"] == "ok"
    audit = dispatcher.audit.path.read_text().splitlines()
    assert [json.loads(line)["image_sha256"] for line in audit[-2:]] == [flashed["image_sha256"]] * 2


async def test_two_flashes_of_one_board_take_turns(dispatcher):
    results = []

    async def flash():
        results.append(await dispatcher.call("flash_device", {"image_path": "build", **BOOT}))

    async with anyio.create_task_group() as group:
        group.start_soon(flash)
        group.start_soon(flash)
    assert [result.data["bytes_written"] > 0 for result in results] == [True, False]


@pytest.mark.parametrize("address", ["10000", "0xZZ", True, -1, 1 << 32, 1.5])
async def test_an_address_is_never_guessed_at(dispatcher, address):
    result = await dispatcher.call("flash_device", {"image_path": "build/demo.bin", "address": address})
    assert result.error.code == "invalid_arguments"
    assert result.error.message.startswith("address: ")


async def test_files_are_explained_with_no_board(project):
    (project / "boot.log").write_text("abort() was called at PC 0x42001234 on core 0\n")
    async with open_dispatcher(host=VirtualHost()) as dispatcher:
        image = await dispatcher.call("inspect_image", {"image_path": "build"})
        log = await dispatcher.call("diagnose_log", {"log_path": "boot.log", "elf_path": "build/demo.elf"})
    assert (image.data["chip"], image.data["segments"][-1]["address"]) == ("esp32c3", "0x10000")
    assert log.data["verdict"] == "crashed"
