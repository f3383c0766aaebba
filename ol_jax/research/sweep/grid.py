"""What a sweep varies, and the runs that this makes."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ol_jax.core.settings import Count
from ol_jax.errors import InputError
from ol_jax.limits import STOPPING, Limits
from ol_jax.methods.registry import SWEPT
from ol_jax.training.config import Config, config_from, read_config, read_fields
from ol_jax.training.resolve import parse_assignments

FORMAT = 1
MAX_RUNS = 10_000
CONFIG_FIELDS = {"costs": Path, "recipe": str, "method": str}


class GridPoint(NamedTuple):
    """One run of a sweep."""

    name: str
    variant: dict[str, Any]
    seed: int
    config: Config


@dataclass(frozen=True)
class Scoring:
    """The flags by which a sweep's runs are scored. A resumed sweep may change them."""

    __pydantic_config__ = ConfigDict(ser_json_inf_nan="strings")  # A budget may be infinite.

    at: tuple[float, ...] = ()
    mean_cost: tuple[float, ...] = ()
    stopping: dict[str, int | float] = field(default_factory=dict)
    baselines: bool | tuple[str, ...] = False

    @property
    def limits(self) -> Limits:
        given: dict[str, Any] = {name: self.stopping.get(name) for name in STOPPING}
        return Limits(**given)

    def over(self, earlier: "Scoring") -> "Scoring":
        """The limits are replaced as a whole, since no flag could take a single one away."""
        has_limits = self.at or self.mean_cost or self.stopping
        return replace(self if has_limits else earlier, baselines=self.baselines or earlier.baselines)


@dataclass(frozen=True)
class Grid:
    """What a sweep varies: the contents of its `sweep.json`.

    Args:
        base: what all runs share.
        seeds: each variant is trained once with each.
        vary: settings, `method`, `recipe` or `costs`, each with its values. The first are the reference.
        scoring: the limits and the baselines that the sweep was last given.

    Examples:
        >>> [point.name for point in Grid(Config("digits"), [0], {"budget": [4, 8]}).points()]
        ['v0-seed0', 'v1-seed0']
    """

    base: Config
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    vary: dict[str, list[Any]] = field(default_factory=dict)
    scoring: Scoring = field(default_factory=Scoring)
    format: int = FORMAT

    def __post_init__(self) -> None:
        if "seed" in self.vary or "seed" in self.base.settings:
            raise InputError(
                "A sweep's seeds are its own. Give them with --seeds, or as `seeds` in the file."
            )
        if "stop" in self.vary or any(":" in str(reward) for reward in self.vary.get("reward", ())):
            raise InputError("A sweep cannot vary functions of your own. Run one for each, named with --set.")
        if self.base.init:
            raise InputError("A sweep trains from the start. Leave `init` out of its settings.")
        if "costs" in self.vary and self.base.pruning.select:
            raise InputError("A selection depends on the prices, so they cannot vary. Run a sweep for each.")
        for key, values in (self.vary | {"seeds": self.seeds}).items():
            if not values or len({json.dumps(value) for value in values}) < len(values):
                raise InputError(f"The values of {key} are {values}. Give at least one, and each only once.")
        if (count := len(self.seeds) * math.prod(map(len, self.vary.values()))) > MAX_RUNS:
            raise InputError(f"That makes {count:,} runs, and the limit is {MAX_RUNS:,}. Vary less.")

    def points(self) -> Iterator[GridPoint]:
        for number, values in enumerate(product(*self.vary.values())):
            variant = dict(zip(self.vary, values, strict=True))
            settings = {key: value for key, value in variant.items() if key not in CONFIG_FIELDS}
            fields = {key: kind(variant[key]) for key, kind in CONFIG_FIELDS.items() if key in variant}
            for seed in self.seeds:
                config = self.base.overridden(fields, {}, settings | {"seed": seed})
                yield GridPoint(f"v{number}-seed{seed}", variant, seed, config)

    def anchored(self) -> "Grid":
        """With absolute paths."""
        files = [str(Path(str(file)).resolve()) for file in self.vary.get("costs", ())]
        return replace(self, base=self.base.anchored(), vary=self.vary | ({"costs": files} if files else {}))

    def to_json(self) -> bytes:
        return TypeAdapter(Grid).dump_json(self, indent=1)


def read_grid(path: Path) -> Grid:
    """What `train --config` takes, with `seeds` and `vary` beside its keys; or a sweep's own `sweep.json`."""
    if path.is_dir():
        run = read_config(path).overridden({}, {}, {})
        settings = {key: value for key, value in run.settings.items() if key != "seed"}
        return Grid(replace(run, settings=settings))
    fields = read_fields(path)
    if isinstance(version := fields.pop("format", FORMAT), int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, from a later ol_jax than this. Upgrade ol_jax.")
    try:
        seeds = TypeAdapter(int | list[Count]).validate_python(fields.pop("seeds", 3))
        vary = TypeAdapter(dict[str, list[Any]]).validate_python(fields.pop("vary", {}))
    except ValidationError:
        raise InputError(
            f"{path}: `seeds` must be a count or a list, and `vary` must give a list for each key."
        ) from None
    try:
        scoring = TypeAdapter(Scoring).validate_python(fields.pop("scoring", {}))
    except ValidationError:
        raise InputError(
            f"{path}: `scoring` cannot be read. Remove it, and give the limits as flags."
        ) from None
    base = config_from({"method": SWEPT} | fields.get("base", fields), path)
    return Grid(base, first_seeds(seeds), vary, scoring)


def first_seeds(seeds: int | list[int]) -> list[int]:
    return list(range(min(seeds, MAX_RUNS + 1))) if isinstance(seeds, int) else seeds


def parse_variations(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """Each `KEY=A,B,C`. A value that is a list itself takes brackets: `p_widths=[64,64],[128,128]`."""
    vary = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--vary {assignment} has no values. Write --vary {key}=A,B.")
        try:
            vary[key] = json.loads(f"[{text}]")
        except json.JSONDecodeError:
            vary[key] = [parse_assignments([f"{key}={value}"])[key] for value in text.split(",")]
    return vary
