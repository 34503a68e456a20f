"""A real labgrid coordinator and exporter, with virtual boards behind ser2net.

Both listen without authentication, so they run in a network namespace that has only loopback, and so
does each command given to `Lab.run`. The boards stay in this process: ptys reach across namespaces.
"""

import functools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from filelock import FileLock

from boardhand.virtual.serve import serve
from tests.support import modem_lines
from tests.support.needs import need, need_program

ROOT = Path(__file__).parents[2]
LABGRID = "labgrid==26.0.1"
PERSON = "desk/me"
RELAY_PORT = 8080

# ser2net listens only if there is an address besides 127.0.0.1.
_HOLD_NAMESPACE = f"""
import socket, subprocess, sys
subprocess.run([sys.argv[1], "link", "set", "lo", "up"], check=True)
subprocess.run([sys.argv[1], "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
parent, relay = socket.socket(fileno=0), socket.create_server(("127.0.0.1", {RELAY_PORT}))
socket.send_fds(parent, [b"."], [relay.fileno()])
parent.recv(1)
"""


@functools.cache
def labgrid_programs():
    """labgrid's pyserial fork would overwrite ours, so it gets an environment of its own."""
    folder = ROOT / ".cache" / LABGRID.replace("==", "-")
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            installed = subprocess.run([folder / "bin/pip", "install", "--quiet", LABGRID], check=False)
            need(installed.returncode == 0, "labgrid")
            # Only its own programs go on PATH, not its Python.
            (folder / "programs").mkdir()
            for program in (folder / "bin").glob("labgrid-*"):
                (folder / "programs" / program.name).symlink_to(program)
            (folder / "complete").touch()
    return folder / "programs"


def until(condition, timeout_s=40):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


@contextmanager
def running_lab(folder, boards, extra_resources=None):
    """A place for each of `boards`, with a console and a relay. `extra_resources` describes more places."""
    for program in ("unshare", "nsenter", "ip", "ser2net"):
        need_program(program)
    probe = subprocess.run(["unshare", "--map-root-user", "--net", "true"], check=False)
    need(probe.returncode == 0, "A kernel that allows user namespaces")
    with ExitStack() as stack:
        yield Lab(stack, folder, boards, extra_resources or {})


class Lab:
    def __init__(self, stack, folder, boards, extra_resources):
        self.boards = boards
        self.powered = dict.fromkeys(boards, True)
        self.exporter_log = folder / "labgrid-exporter.log"
        self._folder = folder
        self._programs = labgrid_programs()
        self._make_namespace(stack)
        self.ttys = {name: stack.enter_context(_serve_tty(board)) for name, board in boards.items()}
        groups = {name: self._resources(name) for name in boards} | extra_resources
        (folder / "exporter.yaml").write_text(json.dumps(groups))
        places = {
            name: {"matches": [{"exporter": "*", "group": name, "cls": "*"}], "aliases": [], "tags": {}}
            for name in groups
        }
        (folder / "places.yaml").write_text(json.dumps(places))
        stack.callback(_stop, self._start_server("labgrid-coordinator", "--listen=127.0.0.1:20408"))
        until(lambda: self.client("places", check=False).returncode == 0)
        self._start_exporter()
        stack.callback(lambda: _stop(self._exporter))

    def start(self, *command, env=None, **options):
        """Start a program in the namespace, as the user desk/me."""
        inherited = {k: v for k, v in os.environ.items() if not re.search(r"(?i)_proxy$|^LG_|^PYTEST_", k)}
        own = {"PATH": f"{self._programs}{os.pathsep}{os.environ['PATH']}", **as_user(PERSON)}
        enter = [
            need_program("nsenter"),
            f"--target={self._pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            [*enter, *map(str, command)], env=inherited | own | (env or {}), text=True, **pipes | options
        )

    def run(self, *command, check=True, **options):
        with self.start(*command, **options) as process:
            try:
                output = process.communicate(timeout=110)[0]
            finally:
                process.kill()
        assert not check or process.returncode == 0, output
        return subprocess.CompletedProcess(command, process.returncode, output)

    def client(self, *arguments, user=PERSON, check=True):
        return self.run("labgrid-client", *arguments, env=as_user(user), check=check)

    def holder(self, place):
        found = re.search(r"^  acquired: (.*)$", self.client("-p", place, "show").stdout, re.MULTILINE)[1]
        return None if found == "None" else found

    def restart_exporter(self):
        _stop(self._exporter)
        self._start_exporter()

    def _start_exporter(self):
        lines = {name: modem_lines.environment()[name] for name in ("LD_PRELOAD", "MODEM_LINES_DIR")}
        self._exporter = self._start_server(
            "labgrid-exporter", "--hostname=127.0.0.1", "exporter.yaml", env=lines
        )
        groups = json.loads((self._folder / "exporter.yaml").read_text())
        count = sum(map(len, groups.values()))
        until(lambda: len(self.client("resources").stdout.splitlines()) == count)

    def _start_server(self, program, *arguments, env=None):
        with (self._folder / f"{program}.log").open("a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "start_new_session": True}
            return self.start(program, *arguments, env=env, cwd=self._folder, **options)

    def _resources(self, name):
        tty = os.path.realpath(self.ttys[name])
        if self.boards[name].has_modem_lines:  # ser2net leaves them alone if the path looks like a pty's.
            tty = tty.replace("/dev/", "/dev/./")
        return {
            "RawSerialPort": {"port": tty, "speed": 115200},
            "NetworkPowerPort": {
                "model": "rest",
                "host": f"http://127.0.0.1:{RELAY_PORT}/{name}",
                "index": 0,
            },
        }

    def _make_namespace(self, stack):
        ours, theirs = socket.socketpair()
        unshare = ["unshare", "--map-root-user", "--net"]
        with theirs:
            holder = subprocess.Popen([*unshare, sys.executable, "-c", _HOLD_NAMESPACE, "ip"], stdin=theirs)
        stack.enter_context(holder)
        stack.enter_context(ours)
        self._pid = holder.pid
        relay = stack.enter_context(HTTPServer(("", 0), _Relay, bind_and_activate=False))
        relay.socket.close()
        relay.socket, relay.lab = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0]), self
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        stack.callback(relay.shutdown)


def as_user(name):
    return dict(zip(("LG_HOSTNAME", "LG_USERNAME"), name.split("/"), strict=True))


def _serve_tty(board):
    return modem_lines.serve(board) if board.has_modem_lines else serve(board, "pty")


def _stop(process):
    """With its children, such as ser2net."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class _Relay(BaseHTTPRequestHandler):
    """What labgrid's `rest` power model speaks."""

    def do_GET(self):
        self._reply()

    def do_PUT(self):
        lab, place = self.server.lab, self.path[1:]
        was_on, lab.powered[place] = lab.powered[place], self.rfile.read(1) == b"1"
        if lab.powered[place] and not was_on:
            lab.boards[place].power_cycle()
        self._reply()

    def _reply(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % self.server.lab.powered[self.path[1:]])

    def log_message(self, *arguments):
        pass
