"""From the flags of `ol-jax stream` and its first rows to its terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ol_jax import folders
from ol_jax.data import roles
from ol_jax.data.cells import level
from ol_jax.data.names import loose, match
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.io.costs import read_prices
from ol_jax.online.stream.folder import CHECKPOINT, PREDICTIONS, header
from ol_jax.online.stream.terms import StreamConfig

FILE_FORMAT = ("names", "separator", "decimal", "encoding")


def check_folder(path: Path, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise InputError("--resume keeps a stream and --overwrite replaces it. Give one of them.")
    unused = [own for own in path.glob(PREDICTIONS) if own.stat().st_size <= len(header(True))]
    folders.check_folder(path, folders.STREAM, left=(*unused, *path.glob("journal-*.jsonl")))
    if (path / CHECKPOINT).exists() and not (resume or overwrite):
        raise folders.already_holds(path, folders.STREAM)


def terms_for(
    first: Table,
    options: TableOptions,
    model: Model | None,
    costs: Path | None,
    asked: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> tuple[StreamConfig, Model | None]:
    if model is not None:
        if costs:
            model = model.with_prices(read_prices(costs, model.schema.names, roles.set_aside(options)))
        if mute := [
            key for key in ("classes", "recipe", "warm_up", "categorical", "task") if key in {*asked, *flags}
        ]:
            raise InputError(
                f"The run in --from settles --{mute[0].replace('_', '-')}. Leave one of them out."
            )
        if "target" in flags:
            first.find(flags["target"], "named by --target")
        options = _with_codes(
            replace(options, missing=model.schema.options.missing), flags, model.schema.names
        )
        classes = () if model.schema.scale else model.schema.classes
        return StreamConfig(model.prices, options, classes=classes, **asked), model
    options = roles.resolve(options, first)
    options = options if costs else roles.without_identifiers(first, options)
    names = roles.feature_names(options, first)
    prices = read_prices(costs, names, roles.set_aside(options)) if costs else PriceList.flat(names)
    classes = ("negative", "positive") if options.positive else tuple(map(level, asked.get("classes", ())))
    return StreamConfig(prices, options, **{**asked, "classes": classes}), None


def resumed(
    terms: StreamConfig, asked: Mapping[str, Any], flags: Mapping[str, Any], costs: Path | None
) -> StreamConfig:
    """A stream may be given its flags again. Only the input's format and its codes for gaps can change."""
    stored = replace(terms, settings={key: terms.settings.get(key) for key in asked.get("settings", ())})
    changed = [key for key, value in asked.items() if loose(repr(getattr(stored, key))) != loose(repr(value))]
    changed += [
        key
        for key in ("target", "id", "drop", "positive", "categorical", "task")
        if key in flags and loose(repr(getattr(terms.options, key))) != loose(repr(flags[key]))
    ]
    if costs and read_prices(costs, terms.names, roles.set_aside(terms.options)) != terms.prices:
        changed.append("costs")
    if changed:
        raise InputError(
            f"This stream began with other {', '.join(changed)}. Resume without changing that, or begin a "
            "new stream --from this one's folder."
        )
    file_format = {key: value for key, value in flags.items() if key in FILE_FORMAT}
    return replace(terms, options=_with_codes(replace(terms.options, **file_format), flags, terms.names))


def _with_codes(options: TableOptions, flags: Mapping[str, Any], features: Sequence[str]) -> TableOptions:
    """With the `--missing` codes among `flags` added."""
    names, rules = [*features, *roles.set_aside(options)], list(options.missing)
    for rule in flags.get("missing", ()):
        name, equals, code = (part.strip() for part in rule.partition("="))
        if not equals or not (found := match([name], names)):
            raise InputError(f"--missing {rule!r} names no column. Write COL=VALUE, such as chol=0.")
        rules.append(f"{found[name]}={code}")
    return replace(options, missing=tuple(dict.fromkeys(rules)))
