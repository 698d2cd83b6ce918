"""A machine in FIPS mode, or with an old OpenSSL, is told what it lacks."""

import pytest
from cryptography.hazmat.backends.openssl.backend import backend
from support import cohort

import veilfit
from veilfit.common.errors import VeilfitError


@pytest.mark.parametrize(("question", "name"), [("mlkem", "ML-KEM"), ("x25519", "X25519")])
def test_a_missing_algorithm_is_named(monkeypatch, question, name):
    """cryptography asks its backend these questions, and then raises its own error."""
    monkeypatch.setattr(type(backend), f"{question}_supported", lambda _: False)
    with pytest.raises(VeilfitError, match=f"needs .*{name}.*FIPS mode.*pip install"):
        veilfit.rehearse(cohort()).linear("x ~ z")
