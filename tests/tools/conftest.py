import shutil

import pytest

from boardhand import folders


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, with the demo firmware as `build`."""
    folder = tmp_path / "project"
    shutil.copytree(folders.shipped("firmware/prebuilt") / "demo", folder / "build")
    monkeypatch.chdir(folder)
    return folder
