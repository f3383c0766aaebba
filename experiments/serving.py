"""`ol-jax serve`: whether it answers as `predict` does, its throughput and memory, and how it stops.

ol-jax train thyroid --out runs/thyroid
python -m experiments.serving runs/thyroid

The clients are bare keep-alive connections, as they share the machine's cores with the server.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np
import psutil

from experiments.markdown import header, row
from ol_jax.inference.predictions import prediction_columns
from ol_jax.limits import Limits
from ol_jax.online.session import answer
from ol_jax.storage.folder import RunFolder

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
LENGTH = re.compile(rb"content-length: (\d+)")
PARTS = 10


def request(sample: dict[str, Any], limits: Limits) -> bytes:
    body = json.dumps({"samples": [sample], **limits.given()}).encode()
    head = b"POST /step HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d"
    return head % len(body) + b"\r\n\r\n" + body


async def exchange(connection: Connection, message: bytes) -> tuple[int, bytes]:
    reader, writer = connection
    writer.write(message)
    head = await reader.readuntil(b"\r\n\r\n")
    return int(head[9:12]), await reader.readexactly(int(LENGTH.findall(head)[0]))


async def connect(port: int, clients: int) -> list[Connection]:
    return [await asyncio.open_connection("127.0.0.1", port) for _ in range(clients)]


async def agreement(port: int, folder: RunFolder, limits: Limits, count: int, clients: int) -> list[bytes]:
    """Drive test rows to their end over HTTP, and compare with `predict`. Gives the requests that it took."""
    point, rows = folder.point(folder.model(), limits), folder.rows("test").take(slice(count))
    expected = prediction_columns(point.model, trace := answer(point, rows))
    features, sent, answers = point.model.schema.features, [], [[] for _ in rows.ids]

    async def client(connection: Connection, numbers: Iterator[int]) -> None:
        for number in numbers:
            values = {
                own.name: own.spelled(cell) for own, cell in zip(features, rows.cells[number], strict=True)
            }
            sample: dict[str, Any] = {"id": str(rows.ids[number]), "known": {}}
            while not (steps := answers[number]) or steps[-1]["order"]:
                sent.append(message := request(sample, limits))
                steps += json.loads((await exchange(connection, message))[1])["samples"]
                sample["known"] |= {name: values[name] for name in steps[-1]["order"]}
        connection[1].close()

    numbers = iter(range(len(rows)))
    await asyncio.gather(*(client(own, numbers) for own in await connect(port, clients)))
    last = [steps[-1] for steps in answers]
    same = {
        name: np.array(
            [own[name] == json.loads(json.dumps(one)) for own, one in zip(last, expected[name], strict=True)]
        )
        for name in ("acquired", "cost", "prediction")
    }
    gaps = np.abs([[*own["probabilities"].values()] for own in last] - trace.probs)[same["acquired"]]
    # Rounding decides between gains that are nearly 0, so it matters how certain a row was when it parted.
    parted = [
        [
            own
            for own in answers[at]
            if tuple(own["acquired"]) == expected["acquired"][at][: len(own["acquired"])]
        ][-1]
        for at in np.flatnonzero(~same["acquired"])
    ]
    least = min((own["certainty"] for own in parted), default=np.nan)
    row(limits.given(), len(rows), *map(np.sum, same.values()), f"{gaps.max():.1e}", f"{least:.4f}")
    return sent


async def load(port: int, server: psutil.Process, messages: list[bytes], count: int, clients: int) -> None:
    """Each client sends its next request as soon as it has an answer."""
    connections, endless = await connect(port, clients), cycle(messages)
    statuses, waits = Counter[int](), list[float]()

    async def client(connection: Connection, share: Iterator[bytes]) -> None:
        for message in share:
            start = time.perf_counter()
            status, _ = await exchange(connection, message)
            waits.append(time.perf_counter() - start)
            statuses[status] += 1

    header(
        "Requests", "Steps a second", "Server CPU, ms a step", "Median, ms", "p99, ms", "Errors", "RSS, MB"
    )
    for _ in range(PARTS):
        share, start, used = islice(endless, count // PARTS), time.perf_counter(), sum(server.cpu_times()[:2])
        waits.clear()
        await asyncio.gather(*(client(own, share) for own in connections))
        row(
            f"{statuses.total():,}",
            f"{len(waits) / (time.perf_counter() - start):,.0f}",
            f"{1000 * (sum(server.cpu_times()[:2]) - used) / len(waits):.3f}",
            *(f"{1000 * own:.1f}" for own in np.quantile(waits, [0.5, 0.99])),
            statuses.total() - statuses[200],
            f"{server.memory_info().rss / 1e6:.1f}",
        )
    for _, writer in connections:
        writer.close()


async def termination(port: int, server: psutil.Process, message: bytes, clients: int) -> None:
    """Every client has sent all but the last byte of a request when the signal comes."""
    connections = await connect(port, clients)
    for _, writer in connections:
        writer.write(message[:-1])
    await asyncio.sleep(0.5)
    server.terminate()
    await asyncio.sleep(0.5)
    answers = await asyncio.gather(*(exchange(own, message[-1:]) for own in connections))
    print(
        f"\nAfter SIGTERM, {sum(status == 200 for status, _ in answers)} of {clients} open requests got a "
        "200."
    )


async def measure(port: int, server: psutil.Process, given: argparse.Namespace) -> None:
    folder, capped = RunFolder(given.run), Limits(budget=given.budget)
    others = Limits(mean_cost=given.budget / 3), Limits(budget=given.budget, max_rounds=2)
    same = (f"Same {own}" for own in ("purchases", "cost", "prediction"))
    header("Limits", "Rows", *same, "Largest gap in a probability", "Least certainty on parting")
    messages = await agreement(port, folder, capped, given.rows, given.clients)
    for limits in () if given.budget_only else others:
        await agreement(port, folder, limits, given.rows, given.clients)
    await load(port, server, messages, given.requests, given.clients)
    await termination(port, server, messages[0], given.clients)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--budget", type=float, default=50)
    parser.add_argument("--budget-only", action="store_true", help="Leave out a mean cost and rounds.")
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=100_000)
    given, start = parser.parse_args(), time.perf_counter()
    command = [sys.executable, "-m", "ol_jax", "serve", given.run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                print(line, end="")
                if line.startswith("Serving on"):
                    print(f"It took {time.perf_counter() - start:.1f} s to start.")
                    asyncio.run(measure(int(line.rpartition(":")[2]), psutil.Process(process.pid), given))
            print(f"It exited with status {process.wait()}.")
        finally:
            process.kill()


if __name__ == "__main__":
    main()
