"""The proxy that the environment gives an address.

httpx reads the same variables, but fails on entries of NO_PROXY such as `[::1]` and `fd00::/8`, and ignores ranges.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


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
