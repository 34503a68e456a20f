"""What every flash driver promises, whichever way it reaches its chip."""

import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from boardhand import cancel
from boardhand.errors import ImageMismatch
from boardhand.virtual.faults import Fault
from tests.drivers.contract import cases
from tests.drivers.contract.ways import GREETING, WAYS
from tests.support.images import esp_app, intel_hex, noise

pytestmark = pytest.mark.parametrize("way", WAYS, ids=lambda way: way.name)


@pytest.fixture
def rig(way):
    with way.used_board() as board, way.connect(board) as device:
        yield SimpleNamespace(board=board, device=device, flash=board.flash, before=bytes(board.flash.data))


def test_a_flash_is_heard_to_boot_and_a_reflash_writes_only_what_differs(way, rig):
    image, edited, reports = way.image(rig.board), way.image(rig.board, edited=True), []
    first = rig.device.flash(image, until=GREETING, progress=lambda *report: reports.append(report))
    assert rig.flash.data == way.with_image(rig.before, image)
    assert (first.verified, first.verdict, first.bytes_written) == (way.verifies, "ok", len(image))
    assert reports[-1][0] == reports[-1][1] >= len(image)
    assert way.verifies or "not read back" in first.summary()

    rig.flash.reset_counters()
    same = rig.device.flash(image, until=GREETING)
    if way.verifies:
        assert (same.verified, same.bytes_skipped, rig.flash.erased_bytes) == (True, len(image), 0)
    changed = rig.device.flash(edited, until=GREETING)
    assert rig.flash.data == way.with_image(rig.before, edited)
    # An ESP app also changes at its end, where its digest is.
    assert 0 < changed.bytes_written <= (2 * way.sector_size if way.verifies else len(image))


def test_a_dry_run_and_a_wrong_image_change_nothing(way, rig):
    image = way.image(rig.board)
    planned = rig.device.flash(image, dry_run=True).as_data()
    assert (planned["bytes_to_write"], planned["bytes_written"]) == (len(image), 0)
    for wrong in (esp_app("esp32s3"), intel_hex({0x7000_0000: noise(256)})):
        with pytest.raises(ImageMismatch):
            rig.device.flash(wrong)
    assert (rig.flash.erased_bytes, rig.flash.programmed_bytes) == (0, 0)
    assert rig.flash.data == rig.before


@pytest.mark.parametrize("fault", [Fault.UNPLUG, Fault.RESET, cases.CANCEL], ids=str)
def test_a_flash_that_is_cut_in_mid_write_spoils_nothing_and_the_next_recovers(way, fault):
    outcome = cases.run(cases.Case(way.name, fault, cases.step_in_mid_write(way.name)))
    assert outcome.struck
    assert outcome.lost_bytes == 0
    assert outcome.failure or fault != Fault.UNPLUG


def test_rollback_brings_back_the_last_good_image_after_a_cancel(way, rig):
    good, cancelled = way.image(rig.board), threading.Event()
    rig.device.flash(good, until=GREETING)
    with cancel.cancel_scope(cancelled), suppress(cancel.Cancelled):
        rig.device.flash(way.image(rig.board, seed=2), progress=lambda *_: cancelled.set())
    assert rig.flash.data != way.with_image(rig.before, good)
    assert rig.device.rollback(until=GREETING).verified is way.verifies
    assert rig.flash.data == way.with_image(rig.before, good)
