import pytest
from carriers.rig import Cast, serving

from veilfit.mailbox import base


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    """Loopback is reached directly, and failures are retried at once."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr(base, "_FIRST_PAUSE", 0.005)
    monkeypatch.setattr(base, "_LONGEST_PAUSE", 0.2)


@pytest.fixture
def cast():
    cast = Cast()
    yield cast
    cast.close()


@pytest.fixture
def relay(cast, tmp_path):
    with serving(tmp_path / "store", cast.lead) as address:
        yield address
