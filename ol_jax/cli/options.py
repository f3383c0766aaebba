"""Arguments and flags that several commands share. Flags that go together are the fields of a dataclass."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import Field, dataclass, fields, is_dataclass
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from typer import Argument, Option

from ol_jax.errors import InputError
from ol_jax.folders import check_output
from ol_jax.limits import GUARANTEES, NAMES, OF_A_SAMPLE, OF_A_STREAM, STOPPING, Limits

if TYPE_CHECKING:
    from ol_jax.data.schema import TableOptions
    from ol_jax.inference.model import Model
    from ol_jax.storage.folder import RunFolder


def flag(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, metavar=metavar, **settings)


def switch(name: str, help: str) -> Any:
    """A flag that takes no value, and has no `--no-` form."""
    return Option(name, help=help)


table_flag = partial(flag, rich_help_panel="Describing a table", show_default=False)
device_flag = partial(flag, rich_help_panel="Devices", show_default=False)

METHODS = "auto, mixture, opportunistic, gdfs, dime, sefa, aaco, flowchart, or your own MODULE:NAME"
"""For `--help`, which must not wait for the registry to import JAX."""

Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.", show_default=False)]
Data = Annotated[str, Argument(metavar="DATA", help="A table, or a named set.", show_default=False)]
DataDir = Annotated[Path | None, flag("Where the named data sets are. Default: $OL_JAX_DATA.", "DIR")]
SampleLimits = Annotated[Limits, *OF_A_SAMPLE]
StreamLimits = Annotated[Limits, *OF_A_STREAM]
CurveLimits = Annotated[Limits, *STOPPING, *GUARANTEES, "assurance"]
Stopping = Annotated[Limits, *STOPPING]
"""These give a command a flag for each of the limits that they name. A plain `Limits` gives it all."""
By = Annotated[list[str] | None, flag("Score each subgroup of this column.", "COL")]
Unusual = Annotated[bool, switch("--unusual", "Flag samples that are unlike the training rows.")]
Json = Annotated[bool, switch("--json", "Print JSON in place of a table.")]
Plot = Annotated[Path | None, flag("Draw it as PNG, PDF or SVG.", "FILE")]
Output = Annotated[Path | None, flag("Default: standard output.", "FILE")]
Baselines = Annotated[bool, switch("--baselines", "Compare with fixed orders and CEGB.")]
Baseline = Annotated[list[str] | None, flag("Or compare with these, or with all.", "NAME,...")]
Recipe = Annotated[Literal["tuned", "paper"] | None, flag("Train the networks P and Q by this recipe.")]
Set = Annotated[list[str] | None, flag("Override a setting.", "KEY=VALUE", "--set")]
CheckpointEvery = Annotated[float, flag("Time between checkpoints.", "SECONDS", min=0)]
KeepCheckpoints = Annotated[int, flag("Keep the last N checkpoints, and the best.", "N", min=0)]
OwnMethod = Annotated[str | None, flag("The method of your own that trained the run.", "MODULE:NAME")]
Keep = Annotated[int | None, flag("How many to keep. Default: as validation rows advise.", "K", min=1)]
PriceWeight = Annotated[
    float | None, flag("Divide a feature's merit by its price to this power. Default: 0.", "W")
]


@dataclass
class FormatFlags:
    """How a file is written."""

    names: Annotated[list[str] | None, table_flag("The columns of a file with no header.", "A,B,...")] = None
    separator: Annotated[str | None, table_flag("A character, tab or space. Default: detected.", "CHAR")] = (
        None
    )
    decimal: Annotated[str | None, table_flag("The decimal mark. Default: detected.", "CHAR")] = None
    encoding: Annotated[str | None, table_flag("The text encoding. Default: detected.", "NAME")] = None
    header_rows: Annotated[int | None, table_flag("How many rows the header has.", "N", min=1)] = None

    def table_fields(self) -> dict[str, Any]:
        """The fields of `TableOptions` that were given."""
        from ol_jax.data.schema import TableOptions

        values = given(**{field.name: getattr(self, field.name, None) for field in fields(TableOptions)})
        for name, value in values.items():
            if isinstance(value, list):  # A code for a gap may hold a comma.
                values[name] = tuple(value) if name == "missing" else listed(value)
        return given(**values)

    def table_options(self) -> "TableOptions":
        from ol_jax.data.schema import TableOptions

        return TableOptions(**self.table_fields())


@dataclass
class TableFlags(FormatFlags):
    """And what its columns are."""

    target: Annotated[str | None, table_flag("The column to predict.", "COL")] = None
    positive: Annotated[list[str] | None, table_flag("The targets of the positive class.", "A,B")] = None
    drop: Annotated[list[str] | None, table_flag("Columns to leave out.", "A,B")] = None
    id: Annotated[str | None, table_flag("The column that identifies a row.", "COL")] = None
    categorical: Annotated[list[str] | None, table_flag("Columns of numbers that are codes.", "A,B")] = None
    missing: Annotated[list[str] | None, table_flag("Codes that stand for a gap.", "COL=A,B")] = None
    as_feature: Annotated[list[str] | None, table_flag("Use these although they look like ids.", "A,B")] = (
        None
    )


@dataclass
class TaskFlags(TableFlags):
    task: Annotated[
        Literal["classification", "regression"] | None,
        table_flag("Whether the target is a class or a number."),
    ] = None


@dataclass
class DatasetFlags(TaskFlags):
    """And its prices, and how it is split."""

    split_by: Annotated[str | None, table_flag("Keep rows that share this column together.", "COL")] = None
    split: Annotated[
        str | None, table_flag("random, id, time, time=COL or id,time. Default: as the table needs.", "HOW")
    ] = None
    costs: Annotated[Path | None, flag("The price list. Default: 1 a feature.", "FILE")] = None
    patch: Annotated[int | None, flag("Buy images in squares of this side.", "PIXELS", min=1)] = None
    validation: Annotated[Path | None, flag("Validation rows. Default: 15%.", "FILE")] = None
    test: Annotated[Path | None, flag("Test rows. Default: 15%.", "FILE")] = None
    split_seed: Annotated[int | None, flag("Seeds the split. Default: 0.", "N")] = None
    data_dir: DataDir = None

    def config_fields(self, data: str | None) -> dict[str, Any]:
        """The fields of `Config` that were given."""
        files = given(costs=self.costs, validation=self.validation, test=self.test)
        return files | given(data=data, data_dir=self.data_dir, split_seed=self.split_seed, patch=self.patch)


@dataclass
class PolicyFlags:
    """Which of a run's models, and what it is to buy under, beside the limits."""

    step: Annotated[int | None, flag("Take the model from this checkpoint.", "N")] = None
    method: OwnMethod = None
    stop: Annotated[str | None, flag("A stopping rule of your own.", "MODULE:FUNCTION")] = None
    costs: Annotated[Path | None, flag("Prices to use in place of the run's.", "FILE")] = None
    error_costs: Annotated[
        Path | None, flag("What each kind of mistake costs: buy while that pays.", "FILE")
    ] = None

    def load(self, run: "RunFolder") -> "Model":
        """The run's model, with the user's prices, error costs and rule."""
        from ol_jax.data import roles
        from ol_jax.inference.user_code import with_rule
        from ol_jax.io.costs import read_error_costs, read_prices

        model = with_rule(run.model(self.step), self.stop)
        schema = model.schema
        if self.costs:
            model = model.with_prices(read_prices(self.costs, schema.names, roles.set_aside(schema.options)))
        if self.error_costs:
            schema.require_classes("--error-costs")
            model = model.with_error_costs(read_error_costs(self.error_costs, schema.classes))
        return model


def open_run(path: Path, method: str | None) -> "RunFolder":
    from ol_jax.methods.registry import find_method
    from ol_jax.storage.folder import RunFolder

    return RunFolder(path, find_method(method) if method else None)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: each argument that is a dataclass is replaced by its fields."""
    groups, flags = dict[str, tuple[Callable[..., Any], list[Parameter]]](), list[Parameter]()
    for name, argument in signature(command).parameters.items():
        kind = argument.annotation
        if Limits in (kind, *get_args(kind)):
            groups[name] = _limits, _limit_flags(get_args(kind)[1:] or NAMES)
        elif is_dataclass(kind) and isinstance(kind, type):
            groups[name] = kind, [*signature(kind).parameters.values()]
        flags += groups[name][1] if name in groups else [argument]

    @wraps(command)
    def call(**values: Any) -> None:
        for name, (group, own) in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in own})
        command(**values)

    vars(call)["__signature__"] = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flags])
    return call


def _limit_flags(names: Collection[str]) -> list[Parameter]:
    def parameter(limit: Field[Any]) -> Parameter:
        kind: Any = list[str] | None if limit.name == "min_recall" else limit.type
        option = flag(limit.metadata["help"], limit.metadata["metavar"])
        return Parameter(limit.name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])

    return [parameter(limit) for limit in fields(Limits) if limit.name in names]


def _limits(min_recall: list[str] | None = None, **others: Any) -> Limits:
    return Limits(min_recall=dict(map(_recall, min_recall or ())) or None, **others)


def _recall(assignment: str) -> tuple[str, float]:
    try:
        name, number = assignment.rsplit("=", 1)
        return name.strip(), float(number)
    except ValueError:
        raise InputError(f"--min-recall {assignment} is not CLASS=R. Write, say, ill=0.9.") from None


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, ())}


def listed(values: list[str] | None) -> tuple[str, ...]:
    """A flag's values, whether it was repeated or given a comma-separated list."""
    return tuple(item.strip() for value in values or () for item in value.split(","))


def default_folder(data: str | None, suffix: str = "") -> Path:
    if data is None:
        raise InputError("Give DATA: a file, or a named set such as digits. To resume, give its --out.")
    return Path("runs") / ((Path(data).name.partition(".")[0].replace(":", "-") or "run") + suffix)


def check_outputs(inputs: Iterable[Path | str | None], out: Path | None, plot: Path | None = None) -> None:
    """Refuse a bad `--out` or `--plot` before the time is spent."""
    existing = [path for path in inputs if path and Path(path).exists()]
    for name, path in given(out=out, plot=plot).items():
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"--{name} {path} cannot be written. Name a file in a folder that exists.")
        if path.exists() and any(map(path.samefile, existing)):
            raise InputError(f"--{name} {path} is one of the inputs, and would be lost. Name another file.")
        check_output(path)
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot {plot} cannot be written, as it names no format: .png, .pdf or .svg.")
