"""GDFS and DIME beside the same algorithms in plain PyTorch, in one run on the same cores. Prints Markdown.

    python -m experiments.against_torch [NAME...] [--turns 5]

Both sides have the same networks, rows, batch, horizon, dropout and optimiser, in float32, and take turns at
an epoch. PyTorch steps through an episode as a user would write it, with a backward pass for each purchase,
and gets the better of one thread and all of them.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gumbel_softmax, one_hot

from experiments.markdown import header, row
from ol_jax.datasets.loading import load_dataset
from ol_jax.methods.epochs import Descended, encoder_of, horizon_of
from ol_jax.methods.masked import inputs_of
from ol_jax.research.bench.pytorch import with_best_threads
from ol_jax.research.bench.timing import measure
from ol_jax.training.fits import Fit
from ol_jax.training.fitting import Brief
from ol_jax.training.members import Member
from ol_jax.training.programs import Group

UPDATES = 20


class MaskedMlp(nn.Sequential):
    def __init__(self, features: int, width: int, outputs: int, dropout: float) -> None:
        hidden = (nn.Linear(2 * features, width), nn.Linear(width, width))
        layers = (each for linear in hidden for each in (linear, nn.ReLU(), nn.Dropout(dropout)))
        super().__init__(*layers, nn.Linear(width, outputs))

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return super().forward(torch.cat([inputs * mask, mask], 1))


def gdfs_episode(predictor: nn.Module, selector: nn.Module, x: Tensor, y: Tensor, steps: int) -> None:
    mask = torch.zeros_like(x)
    for _ in range(steps):
        logits = selector(x, mask)
        loss = cross_entropy(predictor(x, torch.maximum(mask, gumbel_softmax(logits, tau=1.0))), y)
        (loss / steps).backward()
        mask = mask + one_hot((logits.detach() - 1e6 * mask).argmax(1), x.shape[1])


def dime_episode(predictor: nn.Module, values: nn.Module, x: Tensor, y: Tensor, steps: int) -> None:
    mask = torch.zeros_like(x)
    losses = cross_entropy(outputs := predictor(x, mask), y, reduction="none")
    (losses.mean() / (steps + 1)).backward()
    for _ in range(steps):
        log_probs, before = outputs.detach().log_softmax(1), losses.detach()
        gains = values(x, mask).sigmoid() * -(log_probs.exp() * log_probs).sum(1, keepdim=True)
        scores = torch.where(torch.rand(len(x), 1) < 0.05, torch.rand_like(x), gains.detach())
        action = (scores - 1e6 * mask).argmax(1)
        mask = mask + one_hot(action, x.shape[1])
        losses = cross_entropy(outputs := predictor(x, mask), y, reduction="none")
        errors = gains.gather(1, action[:, None])[:, 0] - (before - losses.detach())
        (losses.mean() / (steps + 1) + (errors**2).mean() / steps).backward()


def in_torch(method: str, member: Member) -> Callable[[], None]:
    problem, steps = member.problem, horizon_of(member.problem)
    x = torch.tensor(np.asarray(inputs_of(encoder_of(problem), problem.train.cells)))
    y, width = (
        torch.tensor(problem.train.labels).long(),
        member.stages[0].constants.model.layers.first.out_features,
    )
    drawn = np.random.default_rng(0).integers(len(y), size=(UPDATES, problem.settings.batch))
    networks = [
        MaskedMlp(x.shape[1], width, outputs, problem.settings.dropout)
        for outputs in (problem.classes, x.shape[1])
    ]
    optimiser = torch.optim.Adam(nn.ModuleList(networks).parameters(), problem.settings.learning_rate)

    def run() -> None:
        for rows in torch.tensor(drawn).long():
            optimiser.zero_grad()
            (gdfs_episode if method == "gdfs" else dime_episode)(*networks, x[rows], y[rows], steps)
            optimiser.step()

    return run


def in_jax(method: str, member: Member) -> Callable[[], None]:
    """An epoch of the driver's, with one batch of validation rows, which PyTorch is spared."""
    first, stage = member.stages[:2]
    member.fitted[first.name] = Descended(first.constants.model, np.False_)
    member.stages[1] = stage._replace(
        constants=replace(stage.constants, updates=np.int32(UPDATES)), done=None
    )
    (group := Group([member], 1, stage.steps, jax.devices())).start()

    def run() -> None:
        group.advance(1)
        group.wait()

    return run


def seconds(run: Callable[[], None]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["syn1", "spambase"], help="sets of numbers with no gaps")
    parser.add_argument("--turns", type=int, default=5)
    flags = parser.parse_args()
    header("Set", "Method", "Steps", "PyTorch, ms an update", "JAX", "Ratio (range)", "Compiling, s")
    for name in flags.names:
        dataset = load_dataset(name)
        for method in ("gdfs", "dime"):
            few = replace(dataset, validation=dataset.validation.sample(64))
            (member,) = Fit(few, *Brief(method).resolved(few)).members
            runs, steps = [side(method, member) for side in (in_torch, in_jax)], horizon_of(member.problem)
            with_best_threads(partial(measure, runs[0], UPDATES, 1))
            (_, first), *turns = ([*map(seconds, runs)] for _ in range(1 + flags.turns))
            (theirs, ours), ratios = np.median(turns, 0), np.divide(*np.transpose(turns))
            times = (f"{1000 * each / UPDATES:.1f}" for each in (theirs, ours))
            ratio = f"{np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})"
            row(name, method, str(steps), *times, ratio, f"{first - ours:.1f}")


if __name__ == "__main__":
    main()
