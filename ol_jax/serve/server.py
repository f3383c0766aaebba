"""Runs the application under uvicorn until it is told to stop."""

import gc
import signal
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from ol_jax.errors import InputError, note

MAX_CONNECTIONS, GRACE_SECONDS = 1000, 30


def server_of(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        access_log=False,  # A client may put anything in a path.
        log_level="warning",
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    return uvicorn.Server(config)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"The port cannot be opened: {error.strerror}. Give another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: ASGIApp, host: str, port: int) -> None:
    """On SIGTERM it takes no more connections, answers the open requests, and exits with status 0."""
    # What exists by now lives to the end. Without it, frequent collections are quick and keep memory level.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Uvicorn raises it again once it has finished.
    with listen(host, port) as listener:
        note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        server_of(app).run([listener])
