"""Whether one of our departures from the paper causes a claim to be contradicted. Prints Markdown.

    python -m experiments.departures [diabetes] --data-dir DATA [--seeds 1] [--out runs/paper]

Each departure that a setting can undo is undone alone. The runs are kept in the folder of `ol-jax reproduce`.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from experiments.markdown import header, row
from ol_jax.cli.console import note
from ol_jax.research.reproduce.claims import CALIBRATED
from ol_jax.research.reproduce.problems import DIABETES, paper_problems
from ol_jax.research.reproduce.runs import Runs, perform
from ol_jax.research.reproduce.scores import lead

UNDONE: dict[str, dict[str, Any]] = {
    "None": {},
    "A flag for an empty cell": {"empty_flags": False},
    "Q learns the gain, not gain per cost": {"bootstrap": True},
    "100 episodes at once, not 10": {"envs": 10},
    "Batches of 512, not 128": {"batch": 128},
    "100 fixed masks, not 1000": {"predict_samples": 1000},
    "A first tenth that teaches only P": {"warm_up": 0.0},
    "Exploration that may stop": {"random_stops": False},
    "A falling learning rate": {"schedule": "constant"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", nargs="?", choices=DIABETES, default="diabetes")
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    flags = parser.parse_args()
    problem = paper_problems(data_dir=flags.data_dir)[flags.name]
    peer = Runs(problem, flags.out, {"adapt-gbrt": 1})
    ablated = {
        title: Runs(replace(problem, changes=tuple(changes.items())), flags.out, {"paper": flags.seeds})
        for title, changes in UNDONE.items()
    }
    perform([task for runs in (peer, *ablated.values()) for task in runs.tasks(True)], note)
    header("Departure undone", "Lead over Adapt-GBRT", "Softmax's extra calibration error")
    for title, runs in ablated.items():
        both = lead(runs.scores("paper"), peer.scores("adapt-gbrt")), CALIBRATED[1].measure(runs)
        row(title, *(f"{100 * own.by_seed.mean():+.1f}" for own in both))


if __name__ == "__main__":
    main()
