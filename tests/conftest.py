import os
import random
from types import SimpleNamespace

import pytest

# Test workers already fill the cores, and BLAS threads would only wait for one another.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def repeatable_noise(request, monkeypatch):
    """The product never seeds its noise. A statistical test must not fail by chance, though."""
    from veilfit.privacy import noise

    source = random.Random(request.node.nodeid + os.environ.get("NOISE_SEED", ""))
    monkeypatch.setattr(noise, "os", SimpleNamespace(urandom=source.randbytes))
