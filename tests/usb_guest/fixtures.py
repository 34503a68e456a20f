import subprocess
import tempfile
from pathlib import Path

import pytest

from boardhand import Bench
from boardhand.ports.control import service_status, stop_service
from tests.usb_guest.machine import Machine, User


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Nothing is plugged in, and boardhand remembers nothing."""
    monkeypatch.setenv("BOARDHAND_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    subprocess.run(["dmesg", "--clear"], check=True)
    machine = Machine()
    yield machine
    stop_service()
    machine.clear()


@pytest.fixture
def bench(machine):
    with Bench.open() as bench:
        yield bench
        assert service_status(), "the ports were not the service's"


@pytest.fixture
def user(machine):
    user = User(Path(tempfile.mkdtemp()))
    yield user
    user.boardhand("service", "stop")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections.append(("kernel log", subprocess.check_output(["dmesg"], text=True)))
    return report
