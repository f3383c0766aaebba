"""Bad requests, tokens, logs, and the command."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest
import requests

from ol_jax.cli import main
from ol_jax.errors import InputError, warn
from ol_jax.inference.operating import OperatingPoint
from ol_jax.limits import OF_A_SAMPLE, Limits
from ol_jax.serve.access import VARIABLE, token_for
from ol_jax.serve.guard import MAX_BYTES
from ol_jax.serve.logs import warnings_withheld
from ol_jax.serve.messages import MAX_SAMPLES, Answer
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import Manifest
from tests.docs.test_own_code import blocks
from tests.docs.test_serving import patients
from tests.serve.conftest import TOKEN, Client

SECRET = "s3cret"
JSON = {"Content-Type": "application/json"}


def knowing(**known):
    return {"samples": [{}, {"known": known}]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (knowing(x2=SECRET), "samples.1.known.x2 cannot be read as a number"),
        (knowing(x2=10**400), "samples.1.known.x2 cannot be read as a number"),
        (knowing(x2=float("inf")), "samples.1.known.x2 cannot be read as a number"),
        (knowing(x2=[SECRET]), "samples.1.known.x2 must be a number"),
        (knowing(x2=SECRET * 1000), "at most 1,000 characters"),
        (knowing(X2=SECRET), "Did you mean 'x2'?"),
        (knowing(**{"\ud800": 1}), "samples.1.known"),
        ({"samples": [{"unavailable": ["scam"]}]}, "Did you mean 'scan'?"),
        ({"samples": [{"known": {"x4": 1}, "unavailable": ["scan"]}]}, "x4 is also unavailable"),
        ({"samples": [{"known": SECRET}]}, "samples.0.known: Input should be a valid dictionary"),
        ({"samples": [{"\ud800": 1}]}, "samples.0"),
        ({"samples": [{}] * (MAX_SAMPLES + 1)}, "at most 1000 items"),
        ({"known": {"x0": SECRET}}, "samples: Field required"),
        ({"samples": [], "total_budget": 5}, "total_budget: Extra inputs"),
        ({"samples": [], "budget": SECRET}, "budget: Input should be a valid number"),
        ({"samples": [], "budget": 0}, "does not cover the required"),
        ({"samples": [], "budget": float("nan")}, "cannot be spent"),
        ({"samples": [], "width": 1}, "predicts classes"),
        ({"samples": [], "max_error": 2}, "max_error"),
        ({"samples": [], "min_recall": {"9": 0.5}}, "'9'"),
        ([SECRET], "must be a JSON object"),
        (f'{{"samples": {SECRET}', "not valid JSON"),
    ],
)
def test_a_bad_request_is_told_its_cause_and_not_its_values(client, body, cause):
    response = client.post("/step", data=body if isinstance(body, str) else json.dumps(body), headers=JSON)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert SECRET not in response.text


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(client):
    for body in (b" " * (MAX_BYTES + 1), iter([b" " * MAX_BYTES, b" "])):
        response = client.post("/step", data=body, headers=JSON)
        assert (response.status_code, "1,048,576 bytes" in response.text) == (413, True)
    assert client.ask().json() == {"samples": []}


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:80", 200), ("clinic.test", 421), ("127.0.0.1.test", 421), ("", 421)],
)
def test_without_a_token_the_host_must_be_this_machine(client, host, status):
    assert client.get("/model", headers={"Host": host}).status_code == status


def test_with_a_token_nothing_of_the_model_is_told_without_it(serve, mixture):
    client = serve(mixture, token=TOKEN)
    for header in (None, TOKEN, f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"):
        client.headers["Authorization"] = header
        refused = [client.ask({}), *map(client.get, ("/model", "/metrics", "/openapi.json"))]
        assert {own.status_code for own in refused} == {401}
    assert all(client.get(path).ok for path in ("/", "/docs", "/health"))
    client.headers.update({"Authorization": f"Bearer {TOKEN}", "Host": "clinic.test"})
    assert client.step()["order"] == ["x0"]
    assert client.get("/openapi.json").json()["security"] == [{"token": []}]


def test_any_address_but_the_loopback_needs_a_long_token(monkeypatch, write):
    monkeypatch.setenv(VARIABLE, "")
    assert {token_for(host, None) for host in ("127.0.0.1", "::1", "localhost")} == {None}
    for host in ("0.0.0.0", "::", "", "clinic.test"):
        with pytest.raises(InputError, match="needs a token"):
            token_for(host, None)
    with pytest.raises(InputError, match="at least 16"):
        token_for("127.0.0.1", write("\n"))
    monkeypatch.setenv(VARIABLE, TOKEN)
    assert token_for("0.0.0.0", None) == TOKEN.encode()
    assert token_for("0.0.0.0", write(TOKEN[::-1] + "\n")) == TOKEN[::-1].encode()


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--host", "0.0.0.0"], "needs a token"), ([], "`serve` extra")]
)
def test_the_command_refuses_before_it_opens_the_run(monkeypatch, capsys, flags, cause):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["serve", "no-such-run", *flags])
    assert cause in capsys.readouterr().err


def test_help_imports_neither_jax_nor_fastapi():
    code = "import sys, ol_jax.cli; print({'jax', 'fastapi', 'uvicorn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_openapi_has_the_features_and_the_limits_and_metrics_count_by_route(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    known = schemas["Sample"]["properties"]["known"]["properties"]
    assert [*known] == [f"x{number}" for number in range(8)]
    assert known["x2"]["description"] == "Costs 2.2, or 1.1 after another of the group blood."
    assert schemas["Question"]["properties"].keys() == {"samples", *OF_A_SAMPLE}
    assert client.step(max_rounds=1).keys() <= Answer.model_fields.keys()
    assert client.get(f"/{SECRET}").status_code == 404
    metrics = client.get("/metrics").text
    assert 'ol_jax_requests_total{route="/step",status="200"}' in metrics
    assert SECRET not in metrics


def test_a_fault_is_logged_without_its_text_and_a_warning_goes_to_the_client(serve, mixture, capfd):
    def find(model, limits):
        if limits.mean_cost == 1:
            raise KeyError(SECRET)
        if limits.mean_cost:
            warn("It is approximate.")
        return OperatingPoint(model, Limits())

    client = serve(mixture, find=find)
    with warnings_withheld():
        failed, warned = client.ask({}, mean_cost=1), client.ask({}, mean_cost=2)
        warn(SECRET)
    assert (failed.status_code, warned.json()["warnings"]) == (500, ["It is approximate."])
    log = capfd.readouterr().err
    assert "KeyError" in log
    assert "in find" in log
    assert SECRET not in log + failed.text


@contextmanager
def command(*arguments):
    """Gives the process of `ol-jax serve`, and a client."""
    line = [sys.executable, "-m", "ol_jax", "serve", *arguments, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(line, env=os.environ | {VARIABLE: ""}, **pipes) as process:
        try:
            url = next(own.split()[-1] for own in process.stdout if own.startswith("Serving on"))
            with Client(url) as client:
                yield process, client
        finally:
            process.kill()


@pytest.mark.slow
def test_the_command_logs_no_value_and_finishes_an_open_request_on_sigterm(marked_up, tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_manifest(Manifest.of(marked_up))
    folder.write_model(marked_up)
    with command(str(tmp_path)) as (process, client):
        assert client.step({"kind": SECRET, "7": 987654321})["cost"] == 3.2
        assert client.ask({"known": {"7": SECRET}}).status_code == 422
        assert client.get(f"/step?{SECRET}").status_code == 405
        assert client.ask({}, max_error=2).json()["detail"].startswith("max_error cannot be")
        connection, body = HTTPConnection(client.url.removeprefix("http://")), b'{"samples": [{}]}'
        connection.request("POST", "/step", body[:-1], JSON | {"Content-Length": len(body)})
        assert client.get("/health").ok  # By now it has read the request that was sent before.
        process.send_signal(signal.SIGTERM)
        with suppress(requests.ConnectionError):
            while client.get("/health").ok:
                time.sleep(0.05)
        connection.send(body[-1:])
        assert json.load(connection.getresponse())["samples"][0]["order"] == ["__proto__"]
        connection.close()
        assert (process.wait(30), process.stdout.read()) == (0, "")


@pytest.mark.slow
def test_the_example_of_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients(400).to_csv("heart.csv", index=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["train", "heart.csv", "--target", "outcome", "--method", "mixture", "--out", "runs/heart"])
    code = dict(blocks("serve.md"))
    with command(*code["sh"].partition("ol-jax serve")[2].split()) as (_, client):
        exec(code["python"].replace("http://127.0.0.1:8000", client.url), names := {})
    assert (names["answer"]["prediction"], names["answer"]["order"]) == ("ill", [])
