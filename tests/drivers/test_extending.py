"""The example of docs/extending.md, installed and run as that page says."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.commands import COMMAND

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")


def test_another_package_adds_a_board_a_driver_and_a_virtual_board(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    for name, content in re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(content)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, project], check=True)
    (project / "hello.bin").write_bytes(b"hello\0")

    command = [*COMMAND, *shlex.split(re.search(r"\$ boardhand (.*)", PAGE)[1])]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)

    result = json.loads(done.stdout)
    assert result["success"], result
    data = result["data"]
    assert (data["chip"], data["verified"], data["verdict"]) == ("acme1", True, "ok")
    assert (data["bytes_written"], data["text"]) == (6, "hello")
