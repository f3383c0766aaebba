"""`ol-jax reproduce`"""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table


def reproduce(
    figures: Annotated[
        list[str] | None, Argument(metavar="[FIGURE]...", help="table1, or 2 to 8b. Default: all.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Cut everything down, and give no verdicts.")] = False,
    out: Annotated[
        Path | None, Option(help="Default: runs/paper, or runs/paper-quick.", metavar="DIR")
    ] = None,
    seeds: Annotated[int | None, Option(help="Default: 3, or 2 if quick.", metavar="N", min=1)] = None,
    effort: Annotated[list[str] | None, Option(help="Cut one data set down.", metavar="SET=SHARE")] = None,
    ranking: Annotated[
        Literal["ltrc", "ltrc-stand-in", "mq2008"] | None,
        Option(help="Default: Yahoo's files if they are there, or else the stand-in."),
    ] = None,
    data_dir: options.DataDir = None,
) -> None:
    """Draw the paper's figures from real data, and say which of its claims hold."""
    from ol_jax.research.reproduce.figures import (
        TABLE,
        check_claims,
        draw_all,
        figure_names,
        plan_figures,
        save_claims,
    )
    from ol_jax.research.reproduce.problems import paper_problems

    chosen = plan_figures(figure_names(figures or ()), paper_problems(ranking, quick, effort or (), data_dir))
    for problem in dict.fromkeys(each for name, own in chosen.items() if name != TABLE for each in own):
        if problem.is_reduced:
            print(problem.reductions(), flush=True)
    folder, seeds = out or Path("runs/paper-quick" if quick else "runs/paper"), seeds or 3 - quick
    folder.mkdir(parents=True, exist_ok=True)
    try:
        print(*draw_all(chosen, folder, seeds, note), sep="\n")
    except KeyboardInterrupt:
        note("Stopped. The same command goes on from here.")
        raise typer.Exit(options.INTERRUPTED) from None
    if not quick and len(table := check_claims(chosen, folder, seeds)):
        save_claims(table, folder / "claims.csv")
        print()
        print_table([list(table), *table.astype(str).to_numpy().tolist()])
