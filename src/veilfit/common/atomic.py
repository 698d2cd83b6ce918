"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import os
from pathlib import Path

PARTIAL = ".veilfit-partial"


def write_atomically(path: Path, data: bytes) -> None:
    # The process's id keeps two writers of one file apart.
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
