"""How the release, commit ea6df4c, wrote `samples/`, all but the pinned answers. No test runs this.

With a checkout of it in RELEASE, and this folder copied to its `tests/`:

    cd RELEASE && python -m tests.released.make_samples
"""

import ast
import copy
import gzip
import inspect
import json
import pickle
import re
import shutil
import tempfile
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from unittest import mock

import pandas as pd

import ol_jax
from tests.released import test_interface, test_stored
from tests.released.answers import (
    PRICES,
    SAMPLES,
    TINY,
    TINY_PLAY,
    TINY_TUNED,
    as_flags,
    command,
    store,
    unpickled,
    visits,
)

RELEASE = Path(ol_jax.__file__).parents[1]
X, OUTCOME, STAY = visits(300)


def fetch(name, ids):
    return [ol_jax.UNAVAILABLE if name == "T3" else X[name][int(id)] for id in ids]


def pickles():
    paper = {"recipe": "paper", "settings": TINY_PLAY | {"samples": 16, "predict_samples": 8}}
    classifier = ol_jax.OpportunisticClassifier
    estimators = {
        "classifier": classifier(PRICES, budget=8, settings=TINY_TUNED).fit(X, OUTCOME),
        "classifier-mean-cost": classifier(PRICES, mean_cost=5, select="mi", keep=4, **paper).fit(X, OUTCOME),
        "classifier-partial-fit": classifier(PRICES, budget=8, settings=TINY).partial_fit(X, OUTCOME),
        "regressor": ol_jax.OpportunisticRegressor(PRICES, budget=8, settings=TINY_TUNED).fit(X, STAY),
        "selector": ol_jax.FeatureSelector("mi", keep=3, costs=PRICES).fit(X, OUTCOME),
        "detector-iforest": ol_jax.AnomalyDetector().fit(X),
        "detector-pca": ol_jax.AnomalyDetector("pca", share=0.1).fit(X),
    }
    estimators["classifier-refit"] = copy.deepcopy(estimators["classifier"]).partial_fit(X[:40], OUTCOME[:40])
    bought = {}
    estimators["classifier"].acquire(["0", "1", "2"], fetch, bought=bought)
    for name, content in (estimators | {"bought": bought}).items():
        (SAMPLES / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(content), mtime=0))
        store(name, test_stored.PICKLES[name](unpickled(name)))


def folders():
    table = X.assign(outcome=OUTCOME)
    table.to_csv("visits.csv", index=False)
    pd.DataFrame(PRICES).drop(columns=["required", "delayed"]).to_csv("prices.csv", index=False)
    flags = ["--target", "outcome", "--costs", "prices.csv"]
    grid = ["--seeds", 1, "--vary", "epsilon=0.03,0.3", "--at", 8]
    command("sweep", "visits.csv", *flags, *grid, *as_flags(TINY_TUNED), "--out", "sweep")
    Path("sweep/curves.png").unlink()

    Path("stream").mkdir()
    flags += ["--budget", 8, "--warm-up", 60, "--label-delay", 3, *as_flags(TINY)]
    table[:100].to_csv("stream/events.csv", index=False)
    command("stream", "stream/events.csv", *flags, "--out", "stream/run")
    table[:120].to_csv("stream/events.csv", index=False)
    with mock.patch("ol_jax.stream.folder.StreamFolder.close"):  # As if killed.
        command("stream", "stream/events.csv", "--out", "stream/run", "--resume")
    table[:140].to_csv("stream/events.csv", index=False)

    for file in [*Path().rglob("*.json"), *Path().rglob("*.txt")]:
        file.write_text(file.read_text().replace(str(Path.cwd()), "/data"))
    for name, resumed in test_stored.FOLDERS.items():
        shutil.make_archive(SAMPLES / name, "zip", name)
        store(name, resumed())


def examples():
    """Each page's fenced blocks and indented command lines, in order."""
    block = r"```(\w+)\n((?s:.*?))```|(?<=\n\n)((?:    .*\n)+)"
    text = "# The examples in the README and docs of commit ea6df4c, verbatim\n"
    for page in [RELEASE / "README.md", *sorted(RELEASE.glob("docs/*.md"))]:
        text += f"\n## {page.stem}\n"
        for language, fenced, indented in re.findall(block, page.read_text()):
            if indented:
                language = "sh" if re.match(r" +(ol-jax|make|pip|python) ", indented) else "text"
            text += f"\n```{language}\n{fenced or re.sub(r'(?m)^    ', '', indented)}```\n"
    (SAMPLES / "examples.md").write_text(text)


BUILDING_BLOCKS = [
    "env",
    "episode",
    "policy",
    "stopping",
    "rewards",
    "agent",
    "dropout",
    "certainty",
    "learner",
]
WHOLE_MODULES = [f"core.{name}" for name in BUILDING_BLOCKS] + ["data.nhanes_book"]
SHOWN = {
    "data.dataset": ["Dataset", "load_dataset"],
    "data.nhanes": ["one_column_per_level"],
    "data.schema": ["TableOptions"],  # An argument of `load_dataset`.
    "export": ["export"],
    "model.operating": ["Wishes", "operating_point"],  # The only way to an argument of `export`.
    "model.folder": ["RunFolder"],
    "report.page": ["write_report"],
    "training.resolve": ["resolve", "shape_of"],
    "training.trainer": ["new_learner"],
}
UNDOCUMENTED = r"Tiling|:tiling|learner:[A-Z]+$|LIMITS|_request|from_json|RunFolder\.(?!model$|dataset$)"
LIMITS = {
    "OpportunisticClassifier": [
        "budget=",
        "mean_cost=",
        "confidence=",
        "min_recall=",
        "error_costs=",
        "costs=",
    ],
    "OpportunisticRegressor": ["budget=", "mean_cost=", "width=", "costs="],
}


def defined_in(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from (name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name))


def arguments(path, member):
    """As in a signature, with no defaults after `=`. None for what is not called."""
    own = (inspect.isclass(member) or inspect.isroutine(member)) and member.__module__.startswith("ol_jax")
    if not own or path in ("ol_jax:Case", "ol_jax:InputError", "ol_jax:InputWarning"):
        return None
    names = []
    for name, parameter in inspect.signature(member).parameters.items():
        if parameter.kind >= parameter.VAR_POSITIONAL and "*" not in names:
            names.append("*")
        if parameter.kind == parameter.VAR_KEYWORD:
            names += LIMITS[path.partition(":")[2].partition(".")[0]]
        elif parameter.kind != parameter.VAR_POSITIONAL:
            names.append(name + "=" * (parameter.default is not parameter.empty))
    return " ".join(names)


def names():
    modules = {"ol_jax": ol_jax.__all__} | {f"ol_jax.{module}": names for module, names in SHOWN.items()}
    modules |= {f"ol_jax.{name}": [*defined_in(import_module(f"ol_jax.{name}"))] for name in WHOLE_MODULES}
    found = {}
    for module, listed in modules.items():
        for name in listed:
            found[f"{module}:{name}"] = member = getattr(import_module(module), name)
            bases = member.__mro__ if inspect.isclass(member) else ()
            for base in (base for base in bases if base.__module__.startswith("ol_jax")):
                found |= {f"{module}:{name}.{key}": getattr(member, key, None) for key in vars(base)}
                for key in getattr(base, "__dataclass_fields__", ()):
                    found[f"{module}:{name}.{key}"] = None
    public = (path for path in found if not re.search(rf"[:.]_|{UNDOCUMENTED}", path))
    return {path: arguments(path, found[path]) for path in public}


def interface():
    run = json.loads(Path("sweep/runs/v0-seed0/config.json").read_text())
    attributes = {
        name: " ".join(key for key in vars(instance) if key[0] != "_")
        for name, instance in test_interface.instances().items()
    }
    attributes["tally"] += " accuracy mean_cost"
    attributes["case"] = "id"
    snapshot = {"commands": test_interface.commands(), "settings": run["settings"], "names": names()}
    (SAMPLES / "interface.json").write_text(
        json.dumps(snapshot | {"attributes": attributes}, indent=1) + "\n"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        pickles()
        folders()
        examples()
        interface()
