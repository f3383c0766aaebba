"""`ol-jax bench`"""

import json
import os
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.errors import InputError

app = typer.Typer(help="Measure speed.", no_args_is_help=True)

Net = Annotated[Literal["diabetes", "mnist"], Option(help="Which of Table 1's networks.")]
Samples = Annotated[int, Option(help="Dropout samples for each certainty.", min=1)]
Repeats = Annotated[int, Option(help="Timed repeats, after a call to compile and one to warm up.", min=1)]
Kernel = Annotated[Literal["xla", "fused"] | None, Option(help="Default: the one that measures faster.")]
Torch = Annotated[bool, Option("--torch", help="Also run the baseline in PyTorch.")]
Values = Annotated[list[str] | None, Option(help="Values to measure at.", metavar="N,N,...")]

PICTURES = (".png", ".svg", ".pdf")
RATE_TITLES = ("median", "low", "high", "a call", "compile s", "memory MB")


@app.command()
def certainty(
    net: Net = "diabetes",
    states: Annotated[
        int | None, Option(help="States a round. Default: what suits the device.", min=1)
    ] = None,
    samples: Samples = 1000,
    repeats: Repeats = 3,
    kernel: Kernel = None,
    torch: Torch = False,
    as_json: options.Json = False,
) -> None:
    """MC-dropout certainty, with masks drawn and weights gathered, beside naive vmap and torch.compile."""
    from ol_jax.research.bench.certainty import bench_certainty

    with _cold(kernel):
        _print(bench_certainty(net, states, samples, repeats, kernel, torch), as_json, "states")


@app.command()
def train(
    net: Net = "diabetes",
    envs: Annotated[
        int | None, Option(help="Episodes a round. Default: what suits the device.", min=1)
    ] = None,
    samples: Samples = 1000,
    devices: Annotated[int, Option(help="Devices to spread a round over.", min=1)] = 1,
    repeats: Repeats = 3,
    kernel: Kernel = None,
    torch: Torch = False,
    as_json: options.Json = False,
) -> None:
    """Whole rounds of the paper recipe: play, certainty, and updates at the paper's replay ratio."""
    from ol_jax.research.bench.train import bench_train

    with _cold(kernel):
        result = bench_train(net, repeats, devices, torch, envs=envs, samples=samples, kernel=kernel)
    _print(result, as_json, "transitions")


@app.command()
def scaling(
    net: Net = "diabetes",
    envs: Values = None,
    samples: Values = None,
    devices: Values = None,
    seeds: Values = None,
    repeats: Repeats = 3,
    plot: Annotated[Path | None, Option(help="Draw the curves: PNG, SVG or PDF.", metavar="FILE")] = None,
    as_json: options.Json = False,
) -> None:
    """Speed against each quantity that is given. Default: environments, samples, and devices if several."""
    given = options.given(envs=envs, samples=samples, devices=devices, seeds=seeds)
    values = {name: _counts(name, texts) for name, texts in given.items()}
    if plot and (plot.suffix.lower() not in PICTURES or not plot.parent.is_dir()):
        raise InputError(
            f"--plot {plot} cannot be written. Name a .png, .svg or .pdf in a folder that exists."
        )

    from ol_jax.research.bench.plot import plot_scaling
    from ol_jax.research.bench.scaling import UNITS, bench_scaling, default_values

    with _cold():
        result = bench_scaling(net, values or default_values(net), repeats, note)
    if as_json:
        print(json.dumps(asdict(result), indent=1))
    else:
        for quantity, curve in result.curves.items():
            _print_rates(UNITS[quantity], {f"{quantity} {value}": rate for value, rate in curve.items()})
        print(result.machine)
    if plot:
        plot_scaling(result, plot)


@app.command()
def live(
    run: Annotated[
        Path | None, Argument(metavar="RUN", help="Default: an untrained model of --net's size.")
    ] = None,
    net: Net = "diabetes",
    cases: Annotated[int, Option(help="Cases to work through.", min=1)] = 100,
    as_json: options.Json = False,
) -> None:
    """One step of a live case: choosing the next feature, and taking in its value."""
    from ol_jax.research.bench.live import bench_live
    from ol_jax.research.bench.problems import tuned_model
    from ol_jax.storage.folder import RunFolder

    model, rows = (RunFolder(run).model(), RunFolder(run).rows("validation")) if run else tuned_model(net)
    with _cold():
        _print(bench_live(str(run or net), model, rows, cases), as_json)


@app.command("compile")
def compile_(
    net: Net = "diabetes",
    recipe: Annotated[Literal["paper", "tuned"], Option(help="Whose round.")] = "paper",
    set_: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Compile for an H100, with or without one, and count the kernels. This shows no time."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    from ol_jax.research.bench.compile import bench_compile
    from ol_jax.training.resolve import parse_assignments

    with _cold():
        _print(bench_compile(net, recipe, parse_assignments(set_ or ())), as_json)


def _cold(kernel: str | None = None) -> AbstractContextManager[None]:
    from ol_jax.methods.opportunistic.kernels import can_fuse
    from ol_jax.research.bench.timing import without_compilation_cache

    if kernel == "fused" and not can_fuse():
        raise InputError("The fused kernel needs a GPU, and JAX sees none. Leave --kernel out.")
    return without_compilation_cache()


def _counts(flag: str, texts: list[str]) -> list[int]:
    items = options.listed(texts)
    if not all(item.isdecimal() and int(item) > 0 for item in items):
        raise InputError(
            f"--{flag} cannot be {','.join(items)!r}. Give whole numbers above 0, such as 1,2,4."
        )
    return [int(item) for item in items]


def _print(result: Any, as_json: bool, unit: str = "") -> None:
    if as_json:
        print(json.dumps(asdict(result), indent=1))
        return
    fields = dict(vars(result))
    rates, skipped, machine = (fields.pop(name, None) for name in ("rates", "skipped", "machine"))
    programs = fields.pop("programs", None)
    print_table([(name, _shown(value)) for name, value in fields.items()], names_first=True)
    if programs:
        rows = [(name, *map(_shown, vars(cost).values())) for name, cost in programs.items()]
        print()
        print_table([("program", "kernels", "flops", "peak memory MB"), *rows], names_first=True)
    if rates:
        print()
        _print_rates(unit, rates)
        print(*(f"{name} was skipped: {reason}." for name, reason in skipped.items()), machine, sep="\n")


def _print_rates(unit: str, rates: dict[str, Any]) -> None:
    rows = [
        (name, *map(_shown, (rate.median, rate.low, rate.high, rate.size, rate.compile_s, rate.memory_mb)))
        for name, rate in rates.items()
    ]
    print_table([(f"{unit} a second", *RATE_TITLES), *rows], names_first=True)
    print()


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"
    return "-" if value is None else str(value)
