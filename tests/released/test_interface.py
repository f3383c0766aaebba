"""Every command, flag, setting, name and argument of the release is still there.

`samples/interface.json` lists them. Of the deep paths, it has what the release's docs show, and the public
names of the modules that they present as building blocks. `ol_jax/_compat.py` serves what has moved.
"""

import inspect
import json
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import pytest
from typer.main import get_command

import ol_jax
from ol_jax.cli import app
from ol_jax.data.dataset import load_dataset
from ol_jax.training.resolve import resolve, shape_of
from tests.released.answers import PRICES, SAMPLES, unpickled


@cache
def released(part):
    return json.loads((SAMPLES / "interface.json").read_text())[part]


def choices(annotation):
    inner = get_args(annotation)
    return inner if get_origin(annotation) is Literal else [word for one in inner for word in choices(one)]


def described(parameter):
    """What a command line must know of an argument or a flag."""
    words = ["switch" if getattr(parameter, "is_flag", False) else "value"]
    words += ["repeats"] * (parameter.multiple or parameter.nargs == -1)
    words += ["optional"] * (not parameter.required)
    return " ".join(words + [f"={choice}" for choice in choices(parameter.type_descriptor.annotation)])


def commands(command=None, name="ol-jax"):
    """For each command, its flags by name and its arguments by position."""
    command = command or get_command(app)
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    found = {name: {str(position): described(argument) for position, argument in enumerate(arguments)}}
    for option in (parameter for parameter in command.params if parameter not in arguments):
        found[name] |= dict.fromkeys(option.opts + option.secondary_opts, described(option))
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def instances():
    classifier = unpickled("classifier")
    case = classifier.start({"age": 0})
    return {
        "classifier": classifier,
        "regressor": unpickled("regressor"),
        "selector": unpickled("selector"),
        "detector": unpickled("detector-pca"),
        "pruned": classifier.pruned_,
        "case": case,
        "option": case.options()[0],
        "tally": ol_jax.Stream(costs=PRICES, features=[price.feature for price in PRICES]).tally,
        "fetch error": ol_jax.FetchError("No answer.", {}),
    }


def test_every_command_takes_its_flags():
    present = commands()
    assert released("commands").keys() <= present.keys()
    lost = [
        (command, flag, traits)
        for command, flags in released("commands").items()
        for flag, traits in flags.items()
        if not set(traits.split()) <= set(present[command].get(flag, "").split())
    ]
    assert not lost


OTHER_VALUES = {
    "gaps": "unavailable",
    "budget": 3,
    "p_widths": [4, 4],
    "q_widths": [4, 4],
    "precision": "bfloat16",
    "certainty": "dropout",
    "kernel": "fused",
    "reward": "loss",
    "balance": "weights",
    "stop": "rules:clear_lead",
    "schedule": "steps",
    "trials": [],
    "early_bias": 3,
    "ratio": 2,
    "discount": 0.5,
    "bootstrap": True,
}
NEEDED = {
    "ratio": {"balance": "undersample"},
    "bootstrap": {"bounded": False, "candidates": 0},
    "discount": {"bounded": False, "candidates": 0, "bootstrap": True},
}


def other_value(key, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    return {bool: not value, int: value + 1, float: 0.375}[type(value)]


def test_every_setting_is_taken_and_kept():
    """`test_examples.py` also gives all of them to `--set`."""
    shape, settings = shape_of(load_dataset("digits")), released("settings")
    assert len(settings) == 51
    for key, value in settings.items():
        given = settings | NEEDED.get(key, {})
        changed = given | {key: other_value(key, value)}
        assert resolve("tuned", shape, changed) != resolve("tuned", shape, given), key


def refusal(function, *args, **kwargs):
    """Why Python will not bind these arguments. The function's body does not run."""
    with pytest.raises(TypeError) as refused:
        function(*args, **kwargs)
    return str(refused.value)


def lost_arguments(function, arguments):
    """A signature shows only the present names, so each released one is tried in a call that cannot bind."""
    positional, _, keywords = (part.split() for part in arguments.partition("*"))
    for position, name in enumerate(name.rstrip("=") for name in positional):
        if name != "self" and "multiple values" not in refusal(
            function, *[SimpleNamespace()] * (position + 1), **{name: None}
        ):
            yield f"{name}, at position {position}"
    for name in (name.rstrip("=") for name in keywords):
        if f"argument '{name}'" in refusal(function, **{name: None, "no_such_argument": None}):
            yield name
    required = [name for name in positional + keywords if not name.endswith("=")]
    parameters = inspect.signature(function).parameters.values()
    if sum(one.default is one.empty and not str(one).startswith("*") for one in parameters) > len(required):
        yield "a new argument with no default"


def lost_parts(path, arguments):
    owner, _, name = path.rpartition(".")
    if ":" in owner and name in getattr(resolve_name(owner), "__dataclass_fields__", ()):
        return []
    member = resolve_name(path)
    return [] if arguments is None else [*lost_arguments(member, arguments)]


def test_every_name_is_there_and_takes_its_arguments():
    lost = {}
    for path, arguments in released("names").items():
        try:
            lost[path] = lost_parts(path, arguments)
        except (AttributeError, ImportError) as error:
            lost[path] = [str(error)]
    assert not (report := [f"{path}: {part}" for path, parts in lost.items() for part in parts]), "\n".join(
        report
    )


def test_a_star_import_gives_every_name():
    lost = []
    for module, name in (path.split(":") for path in released("names")):
        exec(f"from {module} import *", imported := {})
        lost += [f"{module}:{name}"] * (name.partition(".")[0] not in imported)
    assert not lost


def test_fitted_objects_have_their_attributes():
    attributes = released("attributes")
    lost = [
        f"{kind}.{name}"
        for kind, instance in instances().items()
        for name in attributes[kind].split()
        if not hasattr(instance, name)
    ]
    assert not lost


def test_the_builder_for_tensorflow_datasets_is_found():
    """Importing it needs that library, as in `test_examples.py`."""
    assert find_spec("ol_jax.data.nhanes_tfds") is not None


def test_the_addresses_of_the_data_sets_are_printed():
    arguments = [sys.executable, "-m", "ol_jax.data.addresses"]
    lines = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.splitlines()
    addresses = dict(map(str.split, lines))
    assert addresses["heart/processed.cleveland.data"].endswith("/heart-disease/processed.cleveland.data")
    assert len(addresses) > 100
