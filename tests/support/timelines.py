"""Reading a `Port` in tests."""

from boardhand.timeline.records import Kind
from tests.support.ptys import eventually


def records(port, cursor=0):
    found = []
    while page := port.read(cursor, 1 << 20):
        found += page
        cursor = page[-1].end
    return found


def story(port, cursor=0):
    """Output as bytes, and marks as their kinds."""
    return [record.data if record.kind is Kind.OUTPUT else record.kind for record in records(port, cursor)]


def output(port, cursor=0):
    return b"".join(record.data for record in records(port, cursor) if record.kind is Kind.OUTPUT)


def await_output(port, ending, cursor=0):
    eventually(lambda: output(port, cursor).endswith(ending))


def await_presence(port, present):
    eventually(lambda: (port.status().port is not None) == present)
