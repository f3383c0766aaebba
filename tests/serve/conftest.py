from contextlib import ExitStack, contextmanager
from dataclasses import replace
from threading import Thread

import numpy as np
import pytest
import requests

from ol_jax import OpportunisticRegressor
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature, Rows
from ol_jax.inference.operating import operating_point
from ol_jax.limits import NO_LIMITS
from ol_jax.serve.app import make_app
from ol_jax.serve.server import listen, server_of
from tests.report.conftest import browser  # noqa: F401

NAMES = "__proto__", "<script>alert(1)</script>", "7", "2", 'x" onclick="', "a&amp;b", "kind", "é" * 300
CLASSES = "</script><img src=x onerror=alert(1)>", "<b>ill</b>", "constructor"
CATEGORIES = "<svg onload=alert(2)>", "<style>*{display:none}"
TOKEN = "0123456789abcdef"


class Client(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False

    def request(self, method, path, **more):
        return super().request(method, self.url + path, timeout=60, **more)

    def ask(self, *samples, **limits):
        return self.post("/step", json={"samples": samples, **limits})

    def step(self, known=(), unavailable=(), **limits):
        response = self.ask({"known": dict(known), "unavailable": unavailable}, **limits)
        assert response.status_code == 200, response.text
        return response.json()["samples"][0]


@contextmanager
def running(app):
    server = server_of(app)
    with (
        listen("127.0.0.1", 0) as listener,
        Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client,
    ):
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def find(clinic):
    return lambda model, limits: operating_point(model, limits, lambda: clinic.validation, lambda: clinic)


@pytest.fixture(scope="module")
def serve(find):
    """Starts a server in a thread, and gives its client."""
    with ExitStack() as stack:

        def serve(model, defaults=NO_LIMITS, token=None, find=find):
            return stack.enter_context(running(make_app(model, defaults, find, token and token.encode())))

        yield serve


@pytest.fixture(scope="session")
def mixture(fitted):
    return fitted("mixture")


@pytest.fixture(scope="module")
def client(serve, mixture):
    return serve(mixture)


@pytest.fixture(scope="session")
def regression():
    """A model of a number, and some rows."""
    cells = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)
    model = OpportunisticRegressor(method="mixture").fit(cells, cells @ [3, 1, 0.5, 0]).model_
    return model, Rows(cells[:20], np.zeros(20, np.int32), np.arange(20).astype(str))


@pytest.fixture(scope="session")
def marked_up(mixture):
    """With markup for every name, class and category, and names that JavaScript would reorder."""
    features = tuple(Feature(name, CATEGORIES if name == "kind" else None) for name in NAMES)
    options = replace(mixture.schema.options, target="<u>y")
    entries = (replace(own, feature=name) for own, name in zip(mixture.prices.entries, NAMES, strict=True))
    schema = replace(mixture.schema, features=features, classes=CLASSES, options=options)
    return replace(mixture, schema=schema, prices=PriceList(tuple(entries)))
