"""Several callers, flashes, replugs and restarts, against a list that stands for the timeline."""

import itertools
from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from boardhand import errors
from boardhand.line import LineSettings
from boardhand.ports.local import LocalPorts
from boardhand.ports.protocols import PortSpec
from boardhand.timeline.records import Kind
from boardhand.virtual.board import UsbIdentity, VirtualBoard
from boardhand.virtual.host import VirtualHost
from tests.support.ptys import eventually

CALLERS = st.integers(0, 2)
DATA = st.binary(min_size=1, max_size=40)
RUNS = itertools.count()


class Listener(VirtualBoard):
    heard = b""

    def on_data(self, data):
        self.heard += data


class SharedBench(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.board = Listener(UsbIdentity(1, 1, "A1"))
        self.host = VirtualHost(self.board)
        self.spec = PortSpec(f"run {next(RUNS)}", LineSettings(), serial_number="A1")
        self.timeline = []
        self.sent = b""
        self.cursors = [0, 0, 0]
        self.leases = ExitStack()
        self.open_all()

    def open_all(self):
        self.callers = [LocalPorts(self.host, f"caller {n}") for n in range(3)]
        self.ports = [caller.open(self.spec, required=False) for caller in self.callers]
        self.holder = None
        self.boot = len(self.timeline)
        self.timeline.append(Kind.OPENED)

    def teardown(self):
        self.leases.close()
        for caller in self.callers:
            caller.close()

    def refusal(self, who):
        if self.holder not in (None, who):
            return errors.DeviceBusy
        return None if self.board.present else errors.Disconnected

    @precondition(lambda self: self.board.present)
    @rule(data=DATA)
    def say(self, data):
        self.board.send(data)
        self.timeline += data

    @rule(who=CALLERS, data=DATA)
    def write(self, who, data):
        if error := self.refusal(who):
            with pytest.raises(error):
                self.ports[who].write(data)
        else:
            self.timeline.append(Kind.SENT)
            self.sent += data
            assert self.ports[who].write(data) == len(self.timeline)

    @rule(who=CALLERS, size=st.integers(1, 60), timed=st.booleans())
    def read(self, who, size, timed):
        cursor = self.cursors[who]
        records = self.ports[who].read(cursor, size, timed=timed)
        seen = [each for r in records for each in (r.data if r.kind is Kind.OUTPUT else [r.kind])]
        assert seen == self.timeline[cursor : cursor + size]
        self.cursors[who] = records[-1].end if records else cursor

    @rule(who=CALLERS, answer=DATA, banner=DATA)
    def flash(self, who, answer, banner):
        if error := self.refusal(who):
            with pytest.raises(error), self.ports[who].borrow():
                pass
            return
        with self.ports[who].borrow() as lent:
            lent.configure(LineSettings(baud=921600))
            self.board.send(answer)
            assert lent.read(10) == answer
            self.boot = lent.hand_back(Kind.FLASH)
            self.board.send(banner)
        self.timeline += [Kind.FLASH, *banner]

    @rule(who=CALLERS)
    def lease(self, who):
        if self.holder in (None, who):
            self.leases.enter_context(self.ports[who].lease("a run"))
            self.holder = who
        else:
            with pytest.raises(errors.DeviceBusy), self.ports[who].lease("a run"):
                pass

    @rule()
    def end_leases(self):
        self.leases.close()
        self.holder = None

    @rule()
    def pull_or_plug(self):
        if self.board.present:
            self.board.unplug()
            self.timeline.append(Kind.DISCONNECTED)
        else:
            self.board.replug()
            self.callers[0].open(self.spec)
            self.timeline.append(Kind.RECONNECTED)

    @rule()
    def restart(self):
        self.teardown()
        self.timeline.append(Kind.GAP)
        self.open_all()

    @invariant()
    def agrees_with_the_model(self):
        eventually(lambda: self.ports[0].status().end >= len(self.timeline))
        status = self.ports[0].status()
        assert (status.end, status.boot) == (len(self.timeline), self.boot)
        assert (status.holder is None) == (self.holder is None)
        assert (self.board.heard, self.board.host_settings) == (self.sent, self.spec.settings)


TestSharedBench = SharedBench.TestCase
TestSharedBench.settings = settings(max_examples=30, stateful_step_count=40)
