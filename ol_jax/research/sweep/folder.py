"""A sweep's folder. Each of its runs is an ordinary run folder."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ol_jax.core.settings import Settings
from ol_jax.data import roles
from ol_jax.data.dataset import Dataset
from ol_jax.files import remove, replacing
from ol_jax.folders import SWEEP, already_holds, check_folder, work_in
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.io.costs import read_prices
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.research.sweep.grid import Grid, GridPoint
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from ol_jax.training.balancing import with_ratio
from ol_jax.training.config import write_config


class Job(NamedTuple):
    point: GridPoint
    run: RunFolder
    dataset: Dataset
    settings: Settings


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.grid_file, self.runs = path, path / "sweep.json", path / "runs"
        self.results_file, self.summary_file = path / "results.csv", path / "summary.csv"
        self.plot_file = path / "curves.png"

    @property
    def holds_sweep(self) -> bool:
        return work_in(self.path) == SWEEP

    def check_free(self, may_hold_sweep: bool) -> None:
        check_folder(self.path, SWEEP)
        if self.holds_sweep and not may_hold_sweep:
            raise already_holds(self.path, SWEEP)

    def jobs(self, grid: Grid, resuming: bool, code: UserCode = NO_CODE) -> list[Job]:
        """Every setting and price list is checked here, before anything is written."""
        points = list(grid.points())
        folders = [RunFolder(self.runs / point.name) for point in points]
        table = folders[0].dataset() if resuming and runs.holds_run(folders[0]) else points[0].config.load()
        jobs: list[Job] = []
        for point, run in zip(points, folders, strict=True):
            if resuming and runs.holds_run(run):
                prices, settings = run.manifest.prices, run.manifest.settings
            elif point.seed != grid.seeds[0]:  # Not resolved anew: a file or the device may have changed.
                prices, settings = jobs[-1].dataset.prices, replace(jobs[-1].settings, seed=point.seed)
            else:
                prices, schema = table.prices, table.schema
                if point.config.costs and "costs" in point.variant:
                    prices = read_prices(point.config.costs, schema.names, roles.set_aside(schema.options))
                priced = replace(table, prices=prices)
                if isinstance(settings := point.config.resolved(priced), OpportunisticSettings):
                    settings = with_ratio(priced, settings, code)
            jobs.append(Job(point, run, replace(table, prices=prices), settings))
        return jobs

    def start(self, grid: Grid, jobs: Sequence[Job], resuming: bool) -> None:
        """The rows are written once, and linked into the other runs."""
        if not resuming:
            for path in (*self.runs.glob("v*-seed*"), self.results_file, self.summary_file, self.plot_file):
                remove(path)
        with replacing(self.grid_file) as file:
            file.write(grid.to_json())
        first = jobs[0].run
        for point, run, dataset, settings in jobs:
            if runs.holds_run(run):
                continue
            run.path.mkdir(parents=True, exist_ok=True)
            if run is first:
                runs.start(run, point.config, dataset, settings)
                continue
            run.write_manifest(settings, dataset.schema, dataset.prices)
            write_config(run.config_file, point.config.holding(settings))
            for path in first.row_files:
                _link(path, run.path / path.name)


def _link(source: Path, link: Path) -> None:
    try:
        os.link(source, link)
    except OSError:
        with source.open("rb") as rows, replacing(link) as copy:
            shutil.copyfileobj(rows, copy)
