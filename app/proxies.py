"""Whether an address is this machine's, and the proxy that the environment gives it.

httpx reads the same variables, but fails on entries of NO_PROXY such as `[::1]` and `fd00::/8`, and ignores ranges.
"""

from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def proxy_for(url: str) -> str | None:
    proxies, address = getproxies(), urlsplit(url)
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc.rpartition("@")[2]):
        return None
    for entry in (entry.strip(" []") for entry in proxies.get("no", "").split(",")):
        with suppress(ValueError):  # either is a name
            if entry == "*" or ip_address(address.hostname or "") in ip_network(entry, strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"
