"""The speed goals for a GPU, each beside its figure, and a profile of the MNIST network. Needs no data.

python -m experiments.accelerator [--out DIR] [--tiny]
"""

import argparse
import json
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax

from experiments.markdown import header, row
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.research.bench.certainty import bench_certainty, our_rate
from ol_jax.research.bench.problems import paper_rounds
from ol_jax.research.bench.timing import Rate, best, machine, on_cpu, without_compilation_cache
from ol_jax.research.bench.train import training_rate
from ol_jax.training.programs import Group

SPEEDUPS = {"diabetes": 12, "mnist": 8}
MAX_ERROR, MIN_TRAINING_SHARE, MAX_SEEDS_TIME = 0.005, 0.5, 4


@dataclass(frozen=True)
class Sizes:
    states: int = 65_536
    samples: int = 1000
    repeats: int = 5
    seeds: int = 32
    larger_rounds: tuple[int, ...] = (400,)
    """Episodes a round to try on MNIST beside the recipe's own, at the same replay ratio."""
    overrides: dict[str, int] = field(default_factory=dict)


TINY = Sizes(8, 4, 1, 2, (), {"envs": 2, "horizon": 3, "batch": 16, "replay_rounds": 2})


class Checks:
    def __init__(self, sizes: Sizes, out: Path) -> None:
        self.sizes, self.out = sizes, out
        self.rounds = partial(paper_rounds, samples=sizes.samples, **sizes.overrides)
        self.figures: dict[str, Any] = {"machine": asdict(machine())}
        self.all_met = True

    def certainty(self, net: str) -> None:
        sizes = self.sizes
        found = bench_certainty(net, sizes.states, sizes.samples, sizes.repeats)
        self.figures[f"certainty {net}"] = asdict(found)
        detail = (
            f"{_spread(found.rates['ol_jax'])} against {_spread(found.rates['naive JAX'])} states/s; "
            f"{found.states:,} states, {found.kernel}, {found.share_of_peak:.1%} of peak"
        )
        self._at_least(f"Certainty over naive `vmap`, {net}", found.speedup, SPEEDUPS[net], detail)
        self._at_most(f"Mean error against float32, {net}", found.mean_error, MAX_ERROR, found.precision)

    def training(self) -> None:
        certainty = self.figures["certainty mnist"]["states_per_s"]
        own = self.rounds("mnist")
        for each in (own, *(self.rounds("mnist", envs=envs) for envs in self.sizes.larger_rounds)):
            settings, rate = _settings(each), training_rate(each, self.sizes.repeats)
            self.figures[f"training mnist, {settings.envs} envs"] = asdict(rate)
            name = f"Training over certainty, mnist, {settings.envs} episodes a round"
            replayed = settings.updates * settings.batch / rate.size
            detail = f"{_spread(rate)} transitions/s; {replayed:.1f} replayed rows each, {settings.kernel}"
            if each is own:
                self._at_least(name, rate.median / certainty, MIN_TRAINING_SHARE, detail)
                with jax.profiler.trace(self.out / "trace", create_perfetto_trace=True):
                    own.advance(1)
                    own.wait()
            else:
                row(name, f"{rate.median / certainty:.3g}", "", "", detail)

    def seeds(self) -> None:
        """Every run has the same rounds, so their times compare as a round's do."""
        seeds, repeats = self.sizes.seeds, self.sizes.repeats
        many = self.rounds("diabetes", seeds=seeds)
        kernel = _settings(many).kernel
        alone = [self.rounds("diabetes", kernel=each) for each in sorted({"xla", kernel})]
        one, together = best([training_rate(each, repeats) for each in alone]), training_rate(many, repeats)
        self.figures |= {"one seed": asdict(one), f"{seeds} seeds": asdict(together)}
        detail = f"{_spread(together)} against {_spread(one)} transitions/s; {kernel}"
        ratio = seeds * one.median / together.median
        self._at_most(f"Time of {seeds} seeds over one, diabetes", ratio, MAX_SEEDS_TIME, detail)

    def small_round(self) -> None:
        """Drawing masks and gathering weights weigh more in the recipe's own round on diabetes."""
        settings = _settings(self.rounds("diabetes"))
        states = settings.envs * (settings.horizon + 1)
        rate = our_rate(TABLE_1["diabetes"], states, settings.samples, self.sizes.repeats)
        self.figures["certainty diabetes, one round"] = asdict(rate)
        speedup = rate.median / self.figures["certainty diabetes"]["naive_states_per_s"]
        detail = f"{_spread(rate)} states/s; {settings.kernel}"
        row(f"Certainty over naive `vmap`, diabetes, {states:,} states", f"{speedup:.3g}", "", "", detail)

    def run(self, name: str, check: Callable[[], None]) -> None:
        """A check that fails costs only its own rows."""
        try:
            check()
        except Exception as error:
            traceback.print_exc()
            self._judge(name, "failed", "", False, type(error).__name__)
        (self.out / "figures.json").write_text(json.dumps(self.figures, indent=1))

    def _at_least(self, name: str, figure: float, goal: float, detail: str) -> None:
        self._judge(name, f"{figure:.3g}", f"at least {goal}", figure >= goal, detail)

    def _at_most(self, name: str, figure: float, goal: float, detail: str) -> None:
        self._judge(name, f"{figure:.3g}", f"at most {goal}", figure <= goal, detail)

    def _judge(self, name: str, figure: str, goal: str, met: bool, detail: str) -> None:
        is_judged = self.sizes != TINY or figure == "failed"
        self.all_met &= met or not is_judged
        row(name, figure, goal, ("yes" if met else "**no**") if is_judged else "not judged", detail)


def _settings(rounds: Group) -> Any:
    return rounds.members[0].problem.settings


def _spread(rate: Rate) -> str:
    return f"{rate.median:,.0f} ({rate.low:,.0f} to {rate.high:,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/accelerator"), help="for the figures and trace"
    )
    parser.add_argument("--tiny", action="store_true", help="only show that it runs, on any device")
    flags, start = parser.parse_args(), time.monotonic()
    if on_cpu() and not flags.tiny:
        parser.error("JAX sees no accelerator. Install the `cuda` extra, or give --tiny.")
    flags.out.mkdir(parents=True, exist_ok=True)
    checks = Checks(TINY if flags.tiny else Sizes(), flags.out)
    print(machine())
    header("Check", "Figure", "Goal", "Met", "Median (range)")
    with without_compilation_cache():
        for net in SPEEDUPS:
            checks.run(f"Certainty, {net}", partial(checks.certainty, net))
        checks.run("Certainty in a small round", checks.small_round)
        checks.run("Seeds", checks.seeds)
        checks.run("Training", checks.training)
    print(f"\nTook {time.monotonic() - start:.0f} s. The figures and the trace are in {flags.out}.")
    sys.exit(not checks.all_met)


if __name__ == "__main__":
    main()
