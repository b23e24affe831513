"""Importing this keeps one broken TLS connection from breaking the others. Our workers preload it.

With a recent OpenSSL, CPython leaves a broken pipe in the thread's error queue, and every other
connection of the event loop then fails with it (https://github.com/python/cpython/issues/148594).
"""

import ssl
from contextlib import suppress

from tornado.iostream import IOStream, SSLIOStream

_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _close_and_clear_errors(stream: SSLIOStream) -> None:
    IOStream.close_fd(stream)
    # Python has no call that only clears the queue, but this failure does so.
    with suppress(ssl.SSLError):
        _CONTEXT.set_ciphers("no such cipher")


SSLIOStream.close_fd = _close_and_clear_errors  # type: ignore[method-assign,assignment]
