"""How long `reproduce` will take, from the arithmetic of its tasks and this machine's speed.

Once a task has been timed, its other seeds are taken to need as long.
"""

from collections.abc import Sequence

import jax

from ol_jax.methods.opportunistic.recipes import TABLE_1, PaperNet, default_precision
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.bench.timing import certainty_flops, peak_flops_per_s, training_flops
from ol_jax.research.jobs import worker_count
from ol_jax.research.reproduce.problems import ARMS
from ol_jax.research.reproduce.runs import Task, is_batched

SHARE_OF_PEAK = 0.5
"""Of the rate on large products, what training reaches on a CPU."""
TO_START = {True: 12.0, False: 3.0}
"""The seconds in which training, and scoring, trace and compile."""
BY_TREES = {
    "greedy-miser": 800,
    "cegb": 9e3,
    "adapt-gbrt": 6e3,
    "cstc": 2e3,
    "cronus": 2e3,
    "early-exit": 200,
}
"""The operations that take as long as a baseline does, for each cell, class and round of boosting."""
BY_NETWORKS = {"rl-based": 5e7, "radin": 3e6, "exhaustive": 5e7}
"""The same, for each operation of a pass through the networks of Table 1."""


def forecast(
    now: Sequence[Task], seeds: int, at_most: Sequence[Task], limit: int, devices: int | None
) -> str:
    """`now` are the tasks for these `seeds`, and `at_most` those if every open claim reaches the `limit`."""
    first, last = (_duration(tasks, devices) for tasks in (now, {*now, *at_most}))
    text = f"Reaching {seeds} seed{'s' * (seeds > 1)} will take about {spoken(first)} on this machine."
    more = f" If no open claim is decided before {limit}, it is {spoken(last)} in all."
    return text + more if last > first + 1 else text


def spoken(seconds: float) -> str:
    units = ((172_800, 86_400, "days"), (7200, 3600, "hours"), (120, 60, "minutes"), (0, 1, "seconds"))
    return next(f"{seconds / size:.0f} {name}" for least, size, name in units if seconds >= least)


def operations(task: Task) -> float:
    """Of the matrix products or, for a baseline, as many as would take as long."""
    problem, effort = task.problem, task.problem.effort
    schema, net = problem.dataset.schema, TABLE_1[problem.spec.net]
    net = net._replace(features=len(schema.features))
    if task.method in BY_TREES:
        cells = min(len(problem.dataset.train), effort.rows) * net.features * len(schema.classes)
        return BY_TREES[task.method] * cells * effort.trees * max(effort.trade_offs, 0.25)
    if task.method in BY_NETWORKS:
        return BY_NETWORKS[task.method] * training_flops(net, 0, 0) * effort.updates
    settings = ARMS["paper" if task.method in BASELINES else task.method](problem)
    net = PaperNet(net.features, net.classes, settings.p_widths, settings.q_widths)
    if not task.trains:
        rows = len(problem.dataset.test) + len(problem.dataset.validation)
        return rows * min(net.features, 50) * certainty_flops(net, settings.predict_samples)
    states, samples = settings.envs * settings.horizon, settings.samples * (settings.certainty == "dropout")
    # A candidate's pass through the rest of P costs about an eighth of a row's update.
    replayed = settings.updates * (settings.batch + settings.masked) * (1 + settings.candidates / 8)
    return settings.rounds * states * training_flops(net, samples, replayed / states)


def _duration(tasks: Sequence[Task] | set[Task], devices: int | None) -> float:
    """A CPU gives each task a core. Other devices share the seeds of a task."""
    if not (left := [task for task in tasks if not task.is_done]):
        return 0.0
    cores = worker_count()
    lanes = (devices or jax.local_device_count()) if is_batched(devices) else cores
    rate = SHARE_OF_PEAK * peak_flops_per_s(default_precision()) / (1 if is_batched(devices) else cores)
    by_kind: dict[Task, float] = {}
    for kind in {task._replace(seed=0) for task in left}:
        by_kind[kind] = (
            kind.seconds if kind.is_done and kind.seconds else TO_START[kind.trains] + operations(kind) / rate
        )
    each = [by_kind[task._replace(seed=0)] for task in left]
    return max(sum(each) / lanes / jax.process_count(), *each)
