"""Turns the cases that a board ran into test results of their own.

They ride on their test's report, since an xdist worker may report only on tests that it was given.
"""

from typing import Any, Literal

import pytest


class CaseReports:
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        cases = getattr(report, "boardhand_cases", ())
        self._session.testscollected += len(cases)
        for name, outcome, message, duration_s in cases:
            longrepr: Any = message or None
            if outcome == "skipped":
                longrepr = (report.location[0], (report.location[1] or 0) + 1, message or "skipped")
            elif outcome == "failed":
                longrepr = message or "The board reported a failure."
            self._log(report, name, "call", outcome, longrepr, duration_s)
            self._log(report, name, "teardown", "passed", None, 0)

    def _log(
        self,
        parent: pytest.TestReport,
        name: str,
        when: Literal["call", "teardown"],
        outcome: Literal["passed", "failed", "skipped"],
        longrepr: Any,
        duration_s: float,
    ) -> None:
        path, _, test = parent.nodeid.partition("::")
        function, bracket, parameters = test.partition("[")
        test = (
            f"{function}::{name.replace('::', ':').replace('[', '(').replace(']', ')')}{bracket}{parameters}"
        )
        location = (parent.location[0], parent.location[1], test.replace("::", "."))
        report = pytest.TestReport(
            f"{path}::{test}", location, {}, outcome, longrepr, when, duration=duration_s
        )
        if node := getattr(parent, "node", None):
            report.node = node  # type: ignore[attr-defined]
        self._session.config.hook.pytest_runtest_logreport(report=report)
