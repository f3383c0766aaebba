"""What every request passes through: the checks on its sender and its size, the headers, and the metrics."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ol_jax.serve.access import bears, names_loopback
from ol_jax.serve.logs import log_fault

MAX_BYTES = 2**20
TOO_LARGE = f"The body is larger than {MAX_BYTES:,} bytes. Send fewer samples at a time."
POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS = [
    (b"content-security-policy", POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]
SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30


class Metrics:
    """No label holds anything that a client wrote."""

    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("ol_jax_requests", "Requests answered.", ["route", "status"], registry=own)
        self.seconds = Histogram(
            "ol_jax_request_seconds", "The time to answer.", ["route"], buckets=SECONDS, registry=own
        )
        self.batches = Histogram(
            "ol_jax_batch_samples", "Samples stepped together.", buckets=(1, 2, 4, 8, 16), registry=own
        )


@dataclass
class Guard:
    """ASGI middleware. It answers for any exception, so that uvicorn never logs the text of one."""

    app: ASGIApp
    token: bytes | None
    public: Collection[str]
    """The paths that need no token."""
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start, size, status = time.perf_counter(), 0, 0

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MAX_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *HEADERS]
            await send(message)

        try:
            await (self._refusal(scope) or self.app)(scope, counting, sending)
        except Exception as error:
            log_fault(error)
            if not status:
                await refusal(500, "The server failed. Its log says where.")(scope, receive, sending)
        route = getattr(scope.get("route"), "path", "other")
        self.metrics.requests.labels(route, status).inc()
        self.metrics.seconds.labels(route).observe(time.perf_counter() - start)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        if self.token is None:
            if not names_loopback(headers.get(b"host", b"")):
                return refusal(421, "Without a token, the Host must be localhost or a loopback address.")
        elif scope["path"] not in self.public and not bears(headers.get(b"authorization", b""), self.token):
            cause = "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
            return refusal(401, cause, {"WWW-Authenticate": "Bearer"})
        return refusal(413, TOO_LARGE) if int(headers.get(b"content-length", 0)) > MAX_BYTES else None


def refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": cause}, status, headers)
