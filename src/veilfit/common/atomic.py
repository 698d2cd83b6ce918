"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import secrets
from contextlib import suppress
from pathlib import Path

PARTIAL = ".veilfit-partial"


def partial_name(path: Path) -> Path:
    """New each time: another writer may be at work, or a virus scanner may hold the last one."""
    return path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL}")


def write_atomically(path: Path, data: bytes) -> None:
    partial = partial_name(path)
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
