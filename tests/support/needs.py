"""A missing emulator skips its tests at a desk, and fails them in CI."""

import os
import shutil

import pytest

TOOLS_DIR = "/opt/boardhand-tools/bin"
"""Where .ci/setup puts the programs that Debian lacks."""


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed; see .ci/setup")
    return present


def need_program(name):
    return need(shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), TOOLS_DIR])), name)
