"""Runs pytest as a user would, in a process of its own, and reads its JUnit XML."""

import itertools
import os
import subprocess
import sys
import textwrap
import xml.etree.ElementTree as ET
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

_SLOW_PLUGINS = ("hypothesispytest", "langsmith_plugin", "cacheprovider")
_numbers = itertools.count()


@dataclass
class Run:
    status: int
    output: str
    outcomes: dict[str, str]
    """By test name: passed, failure, error or skipped."""
    texts: dict[str, str]


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
            "BOARDHAND_STATE_DIR": str(folder / "state"),
            "BOARDHAND_CONFIG_DIR": str(folder / "config"),
            "BOARDHAND_LOCK_DIR": str(folder.parent / "locks"),
            "BOARDHAND_SERVICE": "off",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def tests(self, text):
        self.write("test_it.py", "import os, pathlib, time\nimport pytest\n" + textwrap.dedent(text))

    def devices(self, board="serial", **ports):
        entries = (f'[devices.{id}]\nboard = "{board}"\nport = "{port}"\n' for id, port in ports.items())
        self.write("boardhand.toml", "".join(entries))

    def start(self, *arguments):
        """Returns a function that waits for the run."""
        xml = self.folder / f"junit-{next(_numbers)}.xml"
        command = [sys.executable, "-m", "pytest", *(f"-pno:{name}" for name in _SLOW_PLUGINS)]
        process = subprocess.Popen(
            [*command, f"--junitxml={xml}", *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return lambda: _finish(process, xml)

    def run(self, *arguments):
        return self.start(*arguments)()

    def stop_service(self):
        command = [sys.executable, "-m", "boardhand", "service", "stop"]
        subprocess.run(command, env=self.environment, capture_output=True, check=False)


def _finish(process, xml):
    try:
        output, _ = process.communicate(timeout=500)
    finally:
        process.kill()
    print(output)
    outcomes, texts = {}, {}
    for case in ET.parse(xml).iter("testcase"):
        ending = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
        outcomes[case.get("name")] = "passed" if ending is None else ending.tag
        texts[case.get("name")] = "" if ending is None else ending.text or ""
    return Run(process.returncode, output, outcomes, texts)
