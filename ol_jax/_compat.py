"""Every name of a released version that has changed since, and nothing else.

An import hook serves the old modules, which pickles name too, and adds the old names to the present ones.
`tests/released` holds the released interface, and fails on any part of it that is lost.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

MOVED = {
    "anomaly": (),
    "anomaly.detector": ("preprocessing.anomaly.detector",),
    "core.agent": ("methods.opportunistic.agent", "core.value_model"),
    "core.certainty": ("methods.opportunistic.certainty",),
    "core.dropout": ("methods.opportunistic.dropout",),
    "core.env": ("core.env",),
    "core.episode": ("core.rollout",),
    "core.learner": ("methods.opportunistic.learner",),
    "core.networks": ("methods.opportunistic.networks",),
    "core.policy": ("core.policy",),
    "core.rewards": ("methods.opportunistic.rewards", "core.value_model"),
    "core.stopping": ("core.stopping",),
    "core.task": ("core.task",),
    "data.addresses": ("datasets.addresses",),
    "data.dataset": ("data.dataset", "datasets.loading"),
    "data.nhanes": ("datasets.nhanes",),
    "data.nhanes_book": ("datasets.nhanes_book",),
    "data.nhanes_survey": ("datasets.nhanes",),
    "data.nhanes_tfds": ("datasets.nhanes_tfds",),
    "estimator": (),
    "estimator.classifier": ("estimators.classifier",),
    "estimator.detector": ("estimators.detector",),
    "estimator.regressor": ("estimators.regressor",),
    "estimator.selector": ("estimators.selector",),
    "live": (),
    "live.case": ("online.case", "online.fetching"),
    "model": (),
    "model.folder": ("storage.folder",),
    "model.model": ("inference.model",),
    "model.operating": ("inference.operating",),
    "model.trace": ("inference.trace",),
    "model.user_code": ("inference.user_code",),
}
"""Each released module, and the modules that hold its names now. A package that is gone has none."""

RENAMED = {
    "Belief": "Probs",
    "Market": "EnvParams",
    "Outlook": "Output",
    "Predictor": "PNetwork",
    "Valuer": "QNetwork",
    "Wishes": "Constraints",
    "outlook": "output",
    "play_episode": "rollout",
    "value_per_cost": "gain_per_cost",
}
"""Classes, functions and constants: each old name, with its present one."""

MEMBERS = {
    "params": "market",
    "env_params": "market",
    "probs": "belief",
    "gains": "values",
    "p_network": "predictor",
    "q_network": "valuer",
    "min_gain_per_cost": "least_worth",
    "constraints": "wishes",
}
"""Arguments and attributes: each present name, with its old one."""

_HOMES = {home for homes in MOVED.values() for home in homes}


def _find(module: str, name: str) -> Any:
    """The `__getattr__` of a released module. Its homes are imported only as they are needed."""
    homes = (vars(import_module(f"ol_jax.{home}")) for home in MOVED[module])
    if name == "__all__":
        public = {key for names in homes for key in names if not key.startswith("_")}
        return sorted(public | {old for old, present in RENAMED.items() if present in public})
    for names in () if name.startswith("__") else homes:
        if (present := RENAMED.get(name, name)) in names:
            return names[present]
    raise AttributeError(f"module 'ol_jax.{module}' has no attribute {name!r}")


def _with_old_keywords(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    present = {MEMBERS[name]: name for name in names if name in MEMBERS and MEMBERS[name] not in names}

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        old = {present[key]: kwargs.pop(key) for key in present.keys() & kwargs.keys()}
        return function(*args, **kwargs | old)

    return call if present else function


def _add_old_members(owner: Any, module: str) -> None:
    """To the functions and classes that `module` defines, or to the methods and fields of one class."""
    fields = list(getattr(owner, "__annotations__", ())) if inspect.isclass(owner) else []
    for name, member in list(vars(owner).items()):
        if inspect.isclass(member) and member.__module__ == module:
            _add_old_members(member, module)
        elif name in ("__new__", "_replace") and issubclass(owner, tuple):
            setattr(owner, name, _with_old_keywords(getattr(owner, name), fields))
        elif inspect.isfunction(member) and (member.__module__ == module or inspect.isclass(owner)):
            setattr(owner, name, _with_old_keywords(member, list(inspect.signature(member).parameters)))
    for name in MEMBERS.keys() & {*fields, *vars(owner)} if inspect.isclass(owner) else ():
        setattr(owner, MEMBERS[name], property(partial(lambda name, self: getattr(self, name), name)))


class _Loader(SourceFileLoader):
    """Runs a module's file, if it still has one, and then adds its old names."""

    def get_code(self, fullname: str) -> CodeType | None:
        if self.path:
            return super().get_code(fullname)
        homes = MOVED[fullname.removeprefix("ol_jax.")][:1]  # `python -m` runs the first.
        runs = (f"__import__('runpy').run_module('ol_jax.{home}', run_name=__name__)" for home in homes)
        return compile("".join(runs), fullname, "exec")

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
            _add_old_members(module, module.__name__)
        if (name := module.__name__.removeprefix("ol_jax.")) in MOVED:
            vars(module)["__getattr__"] = partial(_find, name)


class _Finder(MetaPathFinder):
    def find_spec(self, fullname: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != "ol_jax" or not (name in MOVED or name in _HOMES):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None or spec.origin is None:  # An old folder may linger, holding only `__pycache__`.
            if name not in MOVED:
                return None
            spec = ModuleSpec(fullname, None, is_package=not MOVED[name])
        spec.loader = _Loader(fullname, spec.origin or "")
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
