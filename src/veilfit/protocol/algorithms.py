"""What to say on a machine whose OpenSSL withholds an algorithm of the protocol."""

from collections.abc import Iterator
from contextlib import contextmanager

from cryptography.exceptions import UnsupportedAlgorithm

from veilfit.common.errors import VeilfitError


@contextmanager
def needing(algorithms: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedAlgorithm as error:
        raise VeilfitError(
            f"veilfit needs {algorithms}, and this machine's cryptography refuses "
            f"({str(error).rstrip('.')}). Its OpenSSL is too old, or is in FIPS mode. Install the "
            "build that brings its own, with `pip install --force-reinstall --only-binary :all: "
            "cryptography`, or ask your IT department for a machine outside FIPS mode."
        ) from None
