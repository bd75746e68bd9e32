"""Self-signed certificates for servers on loopback."""

import shutil
import ssl
import subprocess

from tests.support.optional import require


def self_signed(path, name="IP:127.0.0.1"):
    """Write a certificate to `path` and its key beside it, and return a server's context for them."""
    openssl, key = require(shutil.which("openssl"), "the program openssl"), path.with_suffix(".key")
    options = ["-subj", f"/CN={path.stem}", *(["-addext", f"subjectAltName={name}"] if name else [])]
    command = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", *options, "-keyout", key, "-out", path]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key)
    return context
