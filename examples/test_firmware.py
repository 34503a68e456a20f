"""Tests for boardhand's demo firmware. The file is the same for a virtual board, a desk and a lab:

pytest examples --boardhand-device virtual://esp32c3 --boardhand-firmware firmware/prebuilt/demo
"""

import pytest


def test_it_boots_to_a_prompt(dut):
    dut.write("reboot")
    dut.expect("boardhand demo firmware, version 1")
    dut.expect("sensor ready")
    dut.expect("> ")


def test_the_temperature_is_plausible(dut):
    dut.write("temp?")
    celsius = float(dut.expect_regex(r"temp=(\S+)\s", timeout_s=5).group(1))
    assert 15 < celsius < 30


@pytest.mark.parametrize("word", ["one", "two"])
def test_echo(dut, word):
    assert word in dut.ask(f"echo {word}", until=f"{word}\n").text


def test_no_line_of_a_burst_is_lost(dut):
    dut.write("spam 50")
    for number in range(1, 51):
        dut.expect(f"line {number} ")


@pytest.mark.boardhand(expect_crash=True)
def test_a_null_pointer_panics(dut):
    dut.write("crash")
    dut.expect("Guru Meditation Error")
