"""The `boardhand` command as a person runs it: in this process, behind a pipe, or on a terminal."""

import os
import select
import subprocess
import sys
import time

from click.testing import CliRunner

from boardhand.frontends.cli import main

COMMAND = [sys.executable, "-m", "boardhand"]


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def shell(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)


class Running:
    """A command that stays running, on a terminal of its own or between two pipes."""

    def __init__(self, *arguments, terminal=False):
        self.seen = b""
        self._awaited = 0
        if terminal:
            self._output, self._slave = os.openpty()
            self._input = os.dup(self._output)
            self._mode = self._terminal_mode()
            ends = (self._slave, self._slave)
        else:
            (stdin, self._input), (self._output, stdout) = os.pipe(), os.pipe()
            ends = (stdin, stdout)
        self._ends = set(ends)
        self.process = subprocess.Popen(
            [*COMMAND, *arguments],
            stdin=ends[0],
            stdout=ends[1],
            stderr=ends[1],
            start_new_session=True,
            env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "COLUMNS": "80", "LINES": "24"},
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        for fd in (self._input, self._output, *self._ends):
            os.close(fd)

    def type(self, text):
        os.write(self._input, text.encode())

    def expect(self, text):
        """Later than what was expected before."""
        deadline = time.monotonic() + 30
        while (at := self.seen.find(text.encode(), self._awaited)) < 0:
            assert time.monotonic() < deadline, f"{text!r} is not in {self.seen[-2000:]!r}"
            self._read()
        self._awaited = at + len(text.encode())

    def finish(self):
        while self.process.poll() is None or select.select([self._output], [], [], 0)[0]:
            self._read()
        return self.process.returncode

    @property
    def terminal_is_as_it_was(self):
        return self._terminal_mode() == self._mode

    def _terminal_mode(self):
        import termios

        return termios.tcgetattr(self._slave)

    def _read(self):
        if select.select([self._output], [], [], 0.05)[0]:
            self.seen += os.read(self._output, 1 << 16)
