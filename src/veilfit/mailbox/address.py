"""A mailbox's address, as a person types it."""

from pathlib import Path

from veilfit.common.errors import VeilfitError
from veilfit.mailbox import is_folder, looks_like_a_host


def settled(address: str) -> str:
    """A mailbox's address that means the same from any working folder."""
    if not (address.strip() and address.isprintable()):
        raise VeilfitError(f"{address!r:.80} is not a mailbox. Give a relay's URL or a folder.")
    if looks_like_a_host(name := address.strip()) and not Path(address).is_dir():
        raise VeilfitError(
            f"{name!r:.200} looks like a relay's address without https://. Write https://{name}, "
            f"or ./{name} if you mean a folder."
        )
    return str(Path(address).expanduser().absolute()) if is_folder(address) else address.strip()
