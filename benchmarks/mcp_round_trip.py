"""Send a line and await its reply over MCP on stdio: boardhand and serial-mcp-server.

Run from the checkout, on Linux or macOS: python -m benchmarks.mcp_round_trip

Each server talks to its own stand-in on a pty, and they take turns. The client is plain JSON-RPC, so that
the times are the servers'. boardhand needs one call; the peer needs two, a write and a read.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Callable
from contextlib import ExitStack, chdir
from pathlib import Path

from benchmarks.console import play_device, python_for
from boardhand.ports.control import stop_service

PEER = "serial-mcp-server"
ROUNDS, TRIPS = 10, 50

Trip = Callable[[int], dict]


def stand_in() -> str:
    master, slave = os.openpty()
    tty.setraw(slave)
    threading.Thread(target=play_device, args=[master], daemon=True).start()
    return os.ttyname(slave)


class Server:
    def __init__(self, stack: ExitStack, command: list, **environment: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = stack.enter_context(subprocess.Popen(command, env=os.environ | environment, **pipes))
        stack.callback(self._process.stdin.close)
        self._ids = itertools.count()
        client = {"name": "benchmark", "version": "1"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def call(self, tool: str, **arguments: object) -> dict:
        return self._ask("tools/call", name=tool, arguments=arguments)

    def _ask(self, method: str, **params: object) -> dict:
        self._send(id=next(self._ids), method=method, params=params)
        return json.loads(self._process.stdout.readline())["result"]

    def _send(self, **message: object) -> None:
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()


def with_boardhand(stack: ExitStack, service: str) -> Trip:
    config = Path(f"{service}.toml")
    config.write_text(f'[devices.dut]\nboard = "serial"\nport = "{stand_in()}"\n')
    command = [sys.executable, "-m", "boardhand", "--config", config, "mcp"]
    server = Server(stack, command, BOARDHAND_SERVICE=service)
    return lambda number: server.call("write_serial", text=f"ping {number}", until=";\n")


def with_peer(stack: ExitStack) -> Trip:
    server = Server(stack, [python_for(PEER).with_name("serial_mcp")])
    opened = json.loads(server.call("serial.open", port=stand_in())["content"][0]["text"])

    def trip(number: int) -> dict:
        server.call("serial.write", connection_id=opened["connection_id"], data=f"ping {number}\n")
        return server.call("serial.read_until", connection_id=opened["connection_id"], delimiter="\n")

    return trip


def median_seconds(trips: dict[str, Trip]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in trips}
    for _, name, number in itertools.product(range(ROUNDS), trips, range(TRIPS)):
        began = time.perf_counter()
        reply = trips[name](number)
        seconds[name].append(time.perf_counter() - began)
        assert f"pong {number};" in reply["content"][0]["text"], reply
    return {name: statistics.median(each) for name, each in seconds.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        os.environ.update(BOARDHAND_STATE_DIR=folder, BOARDHAND_CONFIG_DIR=folder)
        stack.callback(stop_service)
        ours = {"boardhand": with_boardhand(stack, "on"), "in-process": with_boardhand(stack, "off")}
        medians = median_seconds(ours | {PEER: with_peer(stack)})
    print("Send and await a reply over MCP")
    for name, seconds in medians.items():
        print(f"  {name:18}{seconds * 1000:8.2f} ms  {seconds / medians['boardhand']:6.1f}x boardhand's time")


if __name__ == "__main__":
    main()
