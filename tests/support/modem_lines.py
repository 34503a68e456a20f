"""A pty with DTR and RTS for unmodified programs:

with modem_lines.serve(board) as port:
    subprocess.run(["avrdude", "-P", port, ...], env=modem_lines.environment())
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from boardhand.virtual.serve import serve as serve_port
from tests.support.needs import need_program


@functools.cache
def _built():
    if sys.platform != "linux":
        pytest.skip("the modem-line library is for Linux")
    folder = tempfile.TemporaryDirectory(prefix="lines-")
    source = Path(__file__).with_suffix(".c")
    build = [need_program("cc"), "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", "lines.so", source]
    subprocess.run(build, cwd=folder.name, check=True)
    return folder


def serve(board):
    return serve_port(board, "pty", lines_dir=Path(_built().name))


def environment():
    """This process's environment, with the library preloaded."""
    folder = _built().name
    return {**os.environ, "LD_PRELOAD": f"{folder}/lines.so", "MODEM_LINES_DIR": folder}
