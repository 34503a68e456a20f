import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated_user(tmp_path_factory, monkeypatch):
    """No test sees the user's own state or configuration, or starts the service unless it means to."""
    monkeypatch.setenv("BOARDHAND_STATE_DIR", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("BOARDHAND_CONFIG_DIR", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setenv("BOARDHAND_SERVICE", "off")
