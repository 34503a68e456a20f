"""The device's end of a pty, behind a symlink that lasts through replugs."""

import os
import select
import sys
import time

import pytest


def eventually(condition, timeout_s=15):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


class PtyDevice:
    def __init__(self, link):
        if sys.platform == "win32":
            pytest.skip("Windows has no ptys")
        self._link = link
        self.port = str(link)
        self.master = None
        self.plug()

    def plug(self):
        import tty

        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        self._link.symlink_to(os.ttyname(self.slave))

    def unplug(self):
        if self.master is not None:
            self._link.unlink()
            os.close(self.master)
            os.close(self.slave)
            self.master = None

    def say(self, data):
        while data:
            data = data[os.write(self.master, data) :]

    def heard(self, size=1, timeout_s=10):
        """At least `size` bytes, unless the time runs out."""
        data = b""
        while len(data) < size and select.select([self.master], [], [], timeout_s)[0]:
            data += os.read(self.master, 65536)
        return data

    @property
    def baud(self):
        import termios

        speed = termios.tcgetattr(self.slave)[4]
        return next(baud for baud in (9600, 57600, 115200, 230400) if getattr(termios, f"B{baud}") == speed)

    @property
    def is_locked(self):
        import fcntl

        try:
            fcntl.flock(self.slave, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.slave, fcntl.LOCK_UN)
        return False
