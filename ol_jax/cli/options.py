"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def table_flag(help: str, metavar: str, *names: str) -> Any:
    return Option(
        *names, help=help, metavar=metavar, rich_help_panel="Describing a table", show_default=False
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
Json = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]
Names = Annotated[list[str] | None, table_flag("The columns of a file with no header.", "A,B,...")]
Separator = Annotated[str | None, table_flag("One character, tab or space. Default: detected.", "CHAR")]
Decimal = Annotated[str | None, table_flag("The decimal mark. Default: detected.", "CHAR")]
Encoding = Annotated[str | None, table_flag("The text encoding. Default: detected.", "NAME")]


def listed(values: list[str] | None) -> tuple[str, ...]:
    """A flag's values, whether it was repeated or given a comma-separated list."""
    return tuple(item.strip() for value in values or () for item in value.split(","))
