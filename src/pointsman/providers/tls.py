"""The certificates that an address is checked against."""

import os
import ssl
from functools import cache

from pointsman.core.errors import ConfigError
from pointsman.providers.addresses import Address


def tls_context(address: Address | None) -> ssl.SSLContext:
    """Shared, as loading certificates is slow and holds up the event loop. Plain HTTP needs none."""
    if address and address.url.startswith("http:"):
        return trusting_nothing()
    return _trusting(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def trusting_nothing() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    """The certificates that the environment names, else the system's."""
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file or None, capath=folder or None)
        except OSError as error:  # A folder is read only when a certificate is needed.
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise ConfigError(f"cannot use {file}, which SSL_CERT_FILE names: {reason}; correct or unset it") from None
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
