"""The speed of whole training rounds under the paper recipe."""

from dataclasses import dataclass

import jax

from ol_jax.bench.problems import paper_trainer
from ol_jax.bench.timing import device, median_seconds

CPU_ENVS = {"mnist": 8}
"""The recipe's own round of 100 MNIST episodes takes minutes on a CPU."""


@dataclass(frozen=True)
class TrainSpeed:
    net: str
    device: str
    precision: str
    samples: int
    envs: int
    batch: int
    replayed_rows_per_transition: float
    transitions_per_s: float


def bench_train(net: str, envs: int | None, samples: int, repeats: int) -> TrainSpeed:
    envs = envs or (CPU_ENVS.get(net) if jax.default_backend() == "cpu" else None)
    trainer = paper_trainer(
        net, samples=samples, warm_up=0, random_stops=False, **({"envs": envs} if envs else {})
    )
    settings = trainer.settings
    transitions = settings.envs * settings.horizon
    return TrainSpeed(
        net=net,
        device=device(),
        precision=settings.precision,
        samples=samples,
        envs=settings.envs,
        batch=settings.batch,
        replayed_rows_per_transition=settings.updates * settings.batch / transitions,
        transitions_per_s=transitions / median_seconds(trainer.step, repeats),
    )
