from contextlib import ExitStack

import pytest

from boardhand import Bench
from boardhand.virtual import VirtualHost


@pytest.fixture
def open_bench(tmp_path, monkeypatch):
    """Opens a bench on virtual boards, or on a host; `toml` becomes its bench file."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def open_(*boards, host=None, toml=None, **options):
            if toml is not None:
                (tmp_path / "boardhand.toml").write_text(toml)
            host = host or VirtualHost(*map(stack.enter_context, boards))
            return stack.enter_context(Bench.open(host=host, **options))

        yield open_
