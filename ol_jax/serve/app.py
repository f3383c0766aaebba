"""The routes."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json

from ol_jax.errors import InputError, note
from ol_jax.inference.model import Model
from ol_jax.limits import OF_A_SAMPLE, Limits
from ol_jax.serve.accounts import needs_replay
from ol_jax.serve.batching import Batcher
from ol_jax.serve.guard import Guard, Metrics, refusal
from ol_jax.serve.messages import Answers, Refusal, description, request_type
from ol_jax.serve.points import Find, Points
from ol_jax.serve.reading import Reader
from ol_jax.serve.stepping import Answer, Job, Stepper

PAGES = {"/": "case.html", "/docs": "docs.html"} | {
    f"/{name}": name for name in ("page.css", "common.js", "case.js", "docs.js")
}
"""They say nothing of the model, so a browser may have them before it has the token."""
MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
REFUSALS = {
    401: "The token is missing or wrong.",
    413: "The body is too large.",
    421: "The server has no token, and the Host is not this machine.",
    422: "A name, a value or a limit cannot be used.",
    429: "Too many new mean costs or guarantees are being worked out.",
}
_FLAG = re.compile("--(" + "|".join(name.replace("_", "-") for name in OF_A_SAMPLE) + ")")


def make_app(model: Model, defaults: Limits, find: Find, token: bytes | None = None) -> FastAPI:
    """The ASGI application, with its programs compiled.

    Args:
        defaults: the limits that hold unless a request gives its own.
        find: turns limits into an operating point, as `RunFolder.point` does.
    """
    points, reader, stepper, metrics = Points(model, defaults, find), Reader(model), Stepper(model), Metrics()
    for warning in points.warnings:
        note(f"warning: {warning}")
    stepper.compile()

    def counted(jobs: Sequence[Job]) -> list[Answer]:
        answers = stepper(jobs)
        metrics.batches.observe(len(answers))
        return answers

    batchers = {is_slow: Batcher(counted, is_slow) for is_slow in (False, True)}
    app = FastAPI(
        title="ol-jax",
        version=version("ol-jax"),
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={InputError: _unusable, RequestValidationError: _malformed},
    )
    app.add_middleware(Guard, token, {*PAGES, "/health"}, metrics)
    question_type: Any = request_type(model, defaults)
    refusals: Any = {status: {"model": Refusal, "description": cause} for status, cause in REFUSALS.items()}

    @app.post("/step", response_model=Answers, responses=refusals)
    async def step(question: question_type) -> Response:
        """Give what is known of some samples, and get what each is to order next, with its prediction."""
        limits = {name: own for name in OF_A_SAMPLE if (own := getattr(question, name)) is not None}
        samples, of_values = await reader.read(question.samples)
        point, of_limits = await points.under(limits)
        answers = await batchers[needs_replay(point.model)].answers(Job(point, samples))
        warnings = [*of_values, *map(_without_flags, of_limits)]
        return _json({"samples": answers} | ({"warnings": warnings} if warnings else {}))

    @app.get("/model")
    async def describe() -> Response:
        """The target, its classes, the features with their categories, and the default limits."""
        return _json(description(model, defaults))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready. It needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Requests, their times, the sizes of batches, and the process's memory, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for path, name in PAGES.items():
        _add_file(app, path, name)
    if token:
        document = app.openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"], document["paths"]["/health"]["get"]["security"] = [{"token": []}], []
    return app


def _add_file(app: FastAPI, path: str, name: str) -> None:
    content = (files("ol_jax.serve") / "assets" / name).read_bytes()

    @app.get(path, include_in_schema=False)
    async def file() -> Response:
        return Response(content, media_type=MEDIA[name.rpartition(".")[2]])


def _json(content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


async def _unusable(_: Request, error: InputError) -> Response:
    return refusal(422, _without_flags(str(error)))


async def _malformed(_: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer would repeat the input."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return refusal(422, f"The body is not valid JSON, from character {first['loc'][1]} on.")
    if not (place := ".".join(str(own)[:60] for own in first["loc"][1:])):
        return refusal(422, "The body must be a JSON object, sent with 'Content-Type: application/json'.")
    return refusal(422, f"{place}: {first['msg']}.")


def _without_flags(message: str) -> str:
    """A request spells --max-error as max_error."""
    return _FLAG.sub(lambda found: found[1].replace("-", "_"), message)
