"""Which image a rollback restores, and when restoring needs a yes."""

import pytest

from boardhand.errors import ApprovalRequired, BootFailed, Timeout, Unsupported
from boardhand.virtual import VirtualEsp32C3
from tests.support.images import KB, OTA_TABLE, esp_app, esp_bootloader, esp_idf_build, noise

APP, NVS, FREE = 0x10000, 0x9000, 0x200000
GOOD, NEXT = esp_app(seed=1), esp_app(seed=2)


@pytest.fixture
def board():
    return VirtualEsp32C3(firmware="demo", app="ready\n")


@pytest.fixture
def dut(open_bench, board):
    dut = open_bench(board).device()
    dut.flash(GOOD, until="ready")
    return dut


def rolls_back_to_good(dut, board):
    dut.rollback(until="ready")
    return board.flash.read(APP, len(GOOD)) == GOOD


@pytest.mark.parametrize("source", [{FREE: noise(KB)}, esp_bootloader()], ids=["data", "bootloader"])
def test_a_flash_that_brings_no_app_is_not_rolled_back_to(dut, board, source):
    dut.flash(source, until="ready")
    dut.flash(NEXT, until="ready")
    assert rolls_back_to_good(dut, board)


def test_an_erased_app_comes_back_and_is_not_blamed_for_the_boots_without_it(dut, board):
    dut.erase_flash(APP, 4 * KB)
    with pytest.raises(BootFailed):
        dut.reset()
    assert rolls_back_to_good(dut, board)


def test_a_crash_counts_although_an_earlier_flash_of_the_image_also_set_otadata(open_bench, tmp_path):
    board = VirtualEsp32C3(firmware=esp_idf_build(tmp_path / "build", rows=OTA_TABLE), app="ready\n")
    dut = open_bench(board).device()
    otadata = next(row[3] for row in OTA_TABLE if row[2] == "ota")
    dut.flash({"ota_1": NEXT}, until="ready")
    assert board.flash.read(otadata, 4) != b"\xff" * 4
    dut.flash(GOOD, until="ready")
    board.app = "abort() was called at PC 0x42001234 on core 0\nRebooting...\n"
    with pytest.raises(BootFailed):
        dut.flash(GOOD, until="ready")
    dut.flash(esp_app(seed=3), reset=False)
    board.app = "ready\n"
    dut.rollback(until="ready")
    assert board.running_app.partition == "ota_1"


def test_restoring_a_backup_asks_only_if_the_stored_data_would_change(dut, board, tmp_path):
    board.flash.load(NVS, b"settings")
    backup = dut.backup(tmp_path / "backup.bin")
    dut.flash(NEXT, until="ready")
    assert dut.restore(backup, until="ready").at_stake == ()
    board.flash.load(NVS, b"newer settings")
    with pytest.raises(ApprovalRequired):
        dut.restore(backup)


def test_waiting_for_the_wrong_text_takes_no_good_mark_away(dut, board):
    with pytest.raises(Timeout):
        dut.flash(GOOD, until="never", timeout_s=0.2)
    dut.flash(NEXT, until="ready")
    assert rolls_back_to_good(dut, board)


def test_a_crash_after_a_flash_with_no_reset_takes_the_good_mark_away(dut, board):
    dut.flash(GOOD, reset=False)
    board.app = "abort() was called at PC 0x42001234 on core 0\nRebooting...\n"
    with pytest.raises(BootFailed):
        dut.reset()
    dut.flash(NEXT, reset=False)
    with pytest.raises(Unsupported):
        dut.rollback()
