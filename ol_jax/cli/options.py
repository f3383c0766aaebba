"""Arguments and flags that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from ol_jax.errors import InputError

INTERRUPTED = 130


def device_flag(help: str, metavar: str, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar or None, rich_help_panel="Devices", show_default=False)


def table_flag(help: str, metavar: str, *names: str) -> Any:
    return Option(
        *names, help=help, metavar=metavar or None, rich_help_panel="Describing a table", show_default=False
    )


Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.", show_default=False)]
DataDir = Annotated[
    Path | None, Option(help="Where the named data sets are. Default: $OL_JAX_DATA.", metavar="DIR")
]
NewCosts = Annotated[Path | None, Option(help="Prices to use in place of the run's.", metavar="FILE")]
ErrorCosts = Annotated[
    Path | None, Option(help="What each kind of mistake costs: buy while that pays.", metavar="FILE")
]
MinRecall = Annotated[
    list[str] | None, Option(help="Spend the least that reaches this recall.", metavar="CLASS=R")
]
Stop = Annotated[str | None, Option(help="A stopping rule of your own.", metavar="MODULE:FUNCTION")]
Budget = Annotated[float | None, Option(help="The most to spend on a sample.", metavar="B")]
MeanCost = Annotated[float | None, Option(help="What to spend on average.", metavar="C")]
Confidence = Annotated[float | None, Option(help="Stop once this certain.", metavar="P")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]
Data = Annotated[str | None, Argument(metavar="DATA", help="A table, or a named set such as digits.")]
Costs = Annotated[Path | None, Option(help="The price list. Default: 1 a feature.", metavar="FILE")]
Validation = Annotated[Path | None, Option(help="Validation rows. Default: 15%.", metavar="FILE")]
Test = Annotated[Path | None, Option(help="Test rows. Default: 15%.", metavar="FILE")]
Recipe = Annotated[Literal["tuned", "paper"] | None, Option(help="Default: tuned.")]
Balance = Annotated[
    Literal["none", "weights", "undersample", "smote"] | None,
    Option(help="A remedy for rare classes or values."),
]
Task = Annotated[
    Literal["classification", "regression"] | None,
    table_flag("Whether the target is a class or a number.", ""),
]
Width = Annotated[float | None, Option(help="Stop once a number's 90% interval is this narrow.", metavar="W")]
Unusual = Annotated[bool, Option("--unusual", help="Flag samples that are unlike the training rows.")]
Keep = Annotated[
    int | None, Option(help="How many to keep. Default: as validation rows advise.", metavar="K", min=1)
]
PriceWeight = Annotated[
    float | None, Option(help="Divide a feature's merit by its price to this power. Default: 0.", metavar="W")
]
Plot = Annotated[Path | None, Option(help="Draw it as PNG, PDF or SVG.", metavar="FILE")]
SplitSeed = Annotated[int | None, Option(help="Seeds the split. Default: 0.", metavar="N")]
SplitBy = Annotated[str | None, table_flag("Keep rows that share this column together.", "COL")]
Devices = Annotated[int | None, device_flag("Use only this many on each host. Default: all.", "N")]
Distributed = Annotated[
    bool, device_flag("Join the other hosts of a SLURM job or a TPU pod.", "", "--distributed")
]
Coordinator = Annotated[str | None, device_flag("Or join by hand: where process 0 listens.", "HOST:PORT")]
Processes = Annotated[int | None, device_flag("How many processes join.", "N")]
ProcessId = Annotated[int | None, device_flag("Which one this is, from 0.", "I")]
Set = Annotated[list[str] | None, Option("--set", help="Override a setting.", metavar="KEY=VALUE")]
CheckpointEvery = Annotated[float, Option(help="Time between checkpoints.", metavar="SECONDS", min=0)]
Target = Annotated[str | None, table_flag("The column to predict.", "COL")]
Drop = Annotated[list[str] | None, table_flag("Columns to leave out.", "A,B")]
Id = Annotated[str | None, table_flag("The column that identifies a row.", "COL", "--id")]
Categorical = Annotated[list[str] | None, table_flag("Columns of numbers that are codes.", "A,B")]
Missing = Annotated[list[str] | None, table_flag("A code that stands for a gap.", "COL=VALUE")]
Positive = Annotated[list[str] | None, table_flag("The targets of the positive class.", "A,B")]
Names = Annotated[list[str] | None, table_flag("The columns of a file with no header.", "A,B,...")]
Separator = Annotated[str | None, table_flag("One character, tab or space. Default: detected.", "CHAR")]
Decimal = Annotated[str | None, table_flag("The decimal mark. Default: detected.", "CHAR")]
Encoding = Annotated[str | None, table_flag("The text encoding. Default: detected.", "NAME")]


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, ())}


def table(
    names: list[str] | None,
    drop: list[str] | None,
    categorical: list[str] | None,
    missing: list[str] | None,
    positive: list[str] | None,
    **single: str | None,
) -> dict[str, Any]:
    """The flags that describe a table, as fields of `TableOptions`."""
    lists = given(names=listed(names), drop=listed(drop), categorical=listed(categorical))
    return lists | given(positive=listed(positive), missing=tuple(missing or ()), **single)


def default_folder(data: str | None, suffix: str = "") -> Path:
    if data is None:
        raise InputError(
            "Give DATA: a file, or a named set such as digits. To resume, give the folder in --out."
        )
    return Path("runs") / ((Path(data).name.partition(".")[0].replace(":", "-") or "run") + suffix)


def check_writable(flag: str, out: Path | None, inputs: Iterable[Path | str | None]) -> None:
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"{flag} {out} cannot be written. Name a file in a folder that exists.")
    if out and out.exists() and any(path and Path(path).exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{flag} {out} is one of the inputs, and would be lost. Name another file.")


def listed(values: list[str] | None) -> tuple[str, ...]:
    """A flag's values, whether it was repeated or given a comma-separated list."""
    return tuple(item.strip() for value in values or () for item in value.split(","))
