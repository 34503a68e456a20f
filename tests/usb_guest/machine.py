"""The guest as its administrator sees it: USB sockets, udev, and a user who is not root."""

import json
import os
import pwd
import subprocess
import sys
import time
from pathlib import Path

from tests.usb_guest.usbip import Cable

assert os.environ.get("BOARDHAND_USB_GUEST"), "This changes the machine, so it runs only in `make test-usb`."

RULES = Path("/etc/udev/rules.d")
MEDIA = Path("/run/media")
USER = pwd.getpwnam("nobody")
# As a desktop does: mount a drive when it appears, and take the mount away when it has gone.
_AUTOMOUNT = f"""
SUBSYSTEM!="block", GOTO="end"
ACTION=="add", RUN+="/bin/mount -t vfat -o X-mount.mkdir,flush,uid={USER.pw_uid} $devnode {MEDIA}/%k"
ACTION=="remove", RUN+="/bin/umount --lazy {MEDIA}/%k"
LABEL="end"
"""


class Machine:
    def __init__(self):
        self._cables = {}

    def plug(self, board, socket=1):
        """Returns the USB path, once the kernel and udev have done with the device."""
        cable = self._cables[socket] = Cable(board, socket)
        self.await_device(cable.usb_path)
        return cable.usb_path

    def await_device(self, usb_path):
        device = Path("/sys/bus/usb/devices", usb_path)
        wait_until((device / "driver").exists)
        (device / "bConfigurationValue").read_text()  # This waits for the drivers that are binding.
        udevadm("settle")

    def pull(self, socket=1):
        self._cables.pop(socket).pull()

    def add_rules(self, text, name="60-boardhand.rules"):
        (RULES / name).write_text(text + "\n")
        udevadm("control", "--reload")

    def mount_drives(self):
        self.add_rules(_AUTOMOUNT, "99-automount.rules")

    def clear(self):
        for socket, cable in list(self._cables.items()):
            self.pull(socket)
            cable.board.close()
        udevadm("settle")
        for rules in RULES.iterdir():
            rules.unlink()
        udevadm("control", "--reload")


class User:
    """Someone who is not root, with a home and a service of their own."""

    def __init__(self, home):
        self.home = home
        self.groups = []
        os.chown(home, USER.pw_uid, USER.pw_gid)

    def boardhand(self, *arguments):
        environment = os.environ | {"HOME": str(self.home), "BOARDHAND_STATE_DIR": ""}
        ids = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": self.groups}
        return boardhand(*arguments, cwd=self.home, env=environment, **ids)


def udevadm(*arguments):
    subprocess.run(["udevadm", *arguments], check=True)


def wait_until(probe, timeout_s=15):
    deadline = time.monotonic() + timeout_s
    while not (answer := probe()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return answer


def boardhand(*arguments, **as_whom):
    """Runs the command line, and returns its JSON."""
    command = [sys.executable, "-m", "boardhand", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, **as_whom)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)
