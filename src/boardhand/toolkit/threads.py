"""Running a user's function, which unlike our own blocking code may never look for a cancel."""

import inspect
import threading
from collections.abc import Callable
from typing import Any

import anyio

from boardhand import cancel

# A thread cannot be killed. After a cancel it gets this long to stop, and is then left behind.
CLEANUP_WAIT_S = 1.0


async def run_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function; run any other in a thread, so that it does not block the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    cancelled, running = threading.Event(), threading.Lock()

    def run() -> tuple[Any]:  # In a tuple, since a lambda may return a coroutine, which trio would refuse.
        with running, cancel.cancel_scope(cancelled):
            cancel.checkpoint()
            return (function(*args, **kwargs),)

    try:
        # Its own limiter: threads that wait for an approver must not keep the approver from getting one.
        limiter = anyio.CapacityLimiter(1)
        (returned,) = await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=limiter)
    except anyio.get_cancelled_exc_class():
        cancelled.set()
        with anyio.move_on_after(CLEANUP_WAIT_S, shield=True):
            while running.locked():
                await anyio.sleep(0.005)
        raise
    return await returned if inspect.isawaitable(returned) else returned
