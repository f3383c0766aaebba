"""`ol-jax bench train` beside Algorithm 1 in PyTorch, in one run. Needs `pip install torch`.

python -m experiments.train_speed
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves PyTorch room on a GPU.

import torch

from experiments.torch_algorithm1 import transitions_per_s
from ol_jax.bench.train import bench_train
from ol_jax.training.recipes import TABLE_1


def main() -> None:
    thread_counts = sorted({1, torch.get_num_threads()})
    for net in ("diabetes", "mnist"):
        rates = []
        for threads in thread_counts:
            torch.set_num_threads(threads)
            rates.append(transitions_per_s(*TABLE_1[net], seconds=5))
        ours = bench_train(net, envs=None, samples=1000, repeats=3)
        print(
            f"{net}: {ours.transitions_per_s:,.0f} transitions/s, PyTorch {max(rates):,.1f}, "
            f"ratio {ours.transitions_per_s / max(rates):.1f} ({ours.device}, PyTorch {torch.__version__})",
            flush=True,
        )


if __name__ == "__main__":
    main()
