"""What the dispatcher adds to a call: the same tool, called directly and through it, in turns.

Run: python -m benchmarks.dispatch
"""

import os
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable

import anyio

from boardhand.toolkit import DeviceTool, Dispatcher, Params, Policy, ToolContext

TARGET_US = 100
CALLS, ROUNDS = 500, 21
ARGUMENTS = {"device_id": "dut", "text": "temp?", "timeout_s": 2}


class EchoParams(Params):
    device_id: str
    text: str
    timeout_s: float = 5


class Echo(DeviceTool[EchoParams]):
    name = "echo"

    async def call(self, params: EchoParams, ctx: ToolContext) -> str:
        return params.text


async def microseconds(call: Callable[[], Awaitable[object]]) -> float:
    start = time.process_time()
    for _ in range(CALLS):
        await call()
    spent = time.process_time() - start
    await anyio.sleep(0)
    return spent / CALLS * 1e6


async def overhead_us(read_only: bool) -> float:
    echo, params, ctx = Echo(), EchoParams.model_validate(ARGUMENTS), ToolContext()
    echo.read_only = read_only
    async with Dispatcher([echo], Policy()) as dispatcher:
        assert (await dispatcher.call("echo", ARGUMENTS)).output == "temp?"
        differences = [
            await microseconds(lambda: dispatcher.call("echo", ARGUMENTS))
            - await microseconds(lambda: echo.call(params, ctx))
            for _ in range(ROUNDS)
        ]
    return statistics.median(differences)


def main() -> None:
    with tempfile.TemporaryDirectory() as state:
        os.environ["BOARDHAND_STATE_DIR"] = state
        print(f"CPU time that the dispatcher adds to a call (target: under {TARGET_US} us)")
        for label, read_only in (("read-only", True), ("changing, with its audit entry", False)):
            print(f"  {label:32}{anyio.run(overhead_us, read_only):6.1f} us")


if __name__ == "__main__":
    main()
