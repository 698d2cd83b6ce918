"""Which proxy leads to a relay. httpx would miss most ways in which exceptions are written."""

import ipaddress
import re
import urllib.request
from fnmatch import fnmatchcase


def proxy_for(host: str, port: int) -> str | None:
    """The proxy's URL for HTTPS to this host, or None to connect directly."""
    settings = urllib.request.getproxies()
    proxy = settings.get("https") or settings.get("all")
    if not proxy:
        return None
    if urllib.request.getproxies_environment():
        entries = re.findall(r"[^,;\s]+", settings.get("no", "").lower())
        exempt = any(_covers(entry, host, port) for entry in entries)
    else:
        # The proxy is from the settings of Windows or macOS, which hold its exceptions too.
        exempt = urllib.request.proxy_bypass(host)
    if exempt:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY names this host. No name is looked up."""
    name = re.sub(r"^(https|all)://", "", entry).rstrip("/")
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d{1,5})", name):
        name = with_port[1]
        if int(with_port[2]) != port:
            return False
    try:
        network = ipaddress.ip_network(re.sub(r"[\[\]]", "", name), strict=False)
        return ipaddress.ip_address(host) in network
    except ValueError:
        name, host = name.rstrip("."), host.rstrip(".")
    if name == "<local>":
        return not re.search("[.:]", host)
    if "*" in name:
        return fnmatchcase(host, name)
    return host == name or host.endswith(f".{name.removeprefix('.')}")
