"""A sweep's folder, in which each run is an ordinary run folder, and the batches that train them."""

import math
import shutil
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ol_jax.core.settings import Settings
from ol_jax.core.stage import Stage
from ol_jax.data import roles
from ol_jax.data.dataset import Dataset
from ol_jax.errors import warn
from ol_jax.files import discard, link, remove
from ol_jax.folders import SWEEP, already_holds, check_folder, work_in
from ol_jax.io.costs import read_prices
from ol_jax.methods.protocol import Diverged, Method
from ol_jax.methods.registry import stored_method
from ol_jax.research.jobs import Job
from ol_jax.research.results import ResultsFolder
from ol_jax.research.sweep.grid import Grid, GridPoint
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import Manifest
from ol_jax.training import runs
from ol_jax.training.config import write_config
from ol_jax.training.devices import Devices
from ol_jax.training.driver import Options, train
from ol_jax.training.fits import Fit
from ol_jax.training.fitting import Brief
from ol_jax.training.outline import bytes_a_device
from ol_jax.training.programs import program_of


class SweepRun(NamedTuple):
    point: GridPoint
    run: RunFolder
    dataset: Dataset
    method: Method
    settings: Settings


class SweepFolder(ResultsFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path, SWEEP)
        self.runs = path / "runs"

    @property
    def holds_sweep(self) -> bool:
        return work_in(self.path) == SWEEP

    def check_free(self, may_hold_sweep: bool) -> None:
        check_folder(self.path, SWEEP)
        if self.holds_sweep and not may_hold_sweep:
            raise already_holds(self.path, SWEEP)

    def planned(self, grid: Grid, resuming: bool, named: Collection[str] = ()) -> list[SweepRun]:
        """Every setting and price list is checked here. A user's method is imported only if `named`."""
        points, table, planned = list(grid.points()), None, list[SweepRun]()
        methods = {
            name: stored_method(name, named, "The sweep") for name in {each.config.method for each in points}
        }
        for point in points:
            config, path = point.config, self.runs / point.name
            brief = Brief(methods[config.method], config.recipe, config.settings)
            run = RunFolder(path, method := brief.chosen)
            is_begun = resuming and runs.holds_run(run)
            table = table or (run.dataset() if is_begun else config.load())
            if is_begun:
                prices, settings = run.manifest.prices, run.manifest.settings
            elif point.seed != grid.seeds[0]:  # Not resolved anew: a file or the device may have changed.
                prices, settings = planned[-1].dataset.prices, replace(planned[-1].settings, seed=point.seed)
            else:
                prices, schema = table.prices, table.schema
                if config.costs and "costs" in point.variant:
                    prices = read_prices(config.costs, schema.names, roles.set_aside(schema.options))
                settings = brief.resolved(replace(table, prices=prices))[1]
            planned.append(SweepRun(point, run, replace(table, prices=prices), method, settings))
        return planned

    def start(self, grid: Grid, planned: Sequence[SweepRun], resuming: bool, keep_rows: bool = False) -> None:
        """Rows that are kept are written once, and linked into the other runs."""
        if not resuming:
            remove(self.runs)
        self.path.mkdir(exist_ok=True)
        self.write_record(grid.to_json())
        first = planned[0].run
        for point, run, dataset, method, settings in planned:
            if runs.holds_run(run):
                continue
            run.path.mkdir(parents=True, exist_ok=True)
            if run is first:
                runs.start(run, point.config, dataset, method, settings, keep_rows=keep_rows)
                continue
            run.write_manifest(Manifest(method, settings, dataset.schema, dataset.prices))
            write_config(run.config_file, point.config.holding(method, settings))
            for path in first.row_files:
                link(path, run.path / path.name)

    def replace_by(self, new: "SweepFolder") -> None:
        """`new` lies inside this one, and stays whole until this is."""
        self.clear("runs/v*-seed*")
        shutil.copytree(new.runs, self.runs, copy_function=link, dirs_exist_ok=True)
        self.write_record(new.record_file.read_bytes())
        discard(new.path)


# Training a sweep's runs in as few batches as their programs and the memory allow.


def batches(fits: Sequence[Fit], options: Options, max_bytes: int) -> Iterator[Job]:
    """A job for each set of runs that are trained as one program, in at most `max_bytes` of each device."""
    assert options.devices is not None
    alike: dict[Hashable, list[Fit]] = defaultdict(list)
    for fit in fits:
        member = fit.members[0]
        programs = (
            (each.steps, program_of(member, each._replace(needs=()), member.fitted.__getitem__))
            if isinstance(each, Stage)
            else each.name
            for each in member.stages
        )
        alike[len(fit.members), *programs].append(fit)
    for own in alike.values():
        width = _width(own, options.devices, max_bytes)
        for start in range(0, len(own), width):
            yield _batch(own[start : start + width], replace(options, slots=width * len(own[0].members)))


def _batch(fits: Sequence[Fit], options: Options) -> Job:
    runs = [fit.run for fit in fits if fit.run]

    def run() -> None:
        try:
            train(fits, options)
        except Diverged:
            warn(f"{runs[0].path.name} diverged, and is left out.")
        for member in (each for fit in fits for each in fit.members):
            member.fitted.clear()

    title = f"A batch of {len(fits):,}, from {runs[0].path.name}."
    return Job(title, run, lambda: all(each.finished for each in runs))


def _width(fits: Sequence[Fit], devices: Devices, max_bytes: int) -> int:
    """The runs in each batch: as many as fit, and about as many in the last as in the first."""
    count = 1
    while (width := math.ceil(len(fits) / count)) > 1:
        if (
            needed := bytes_a_device([each for fit in fits[:width] for each in fit.members], devices)
        ) <= max_bytes:
            break
        count = max(math.ceil(count * needed / max_bytes), math.ceil(len(fits) / (width - 1)))
    return width
