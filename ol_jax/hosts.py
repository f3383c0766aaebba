"""Several processes that run one command, through `jax.distributed`. With one, these do nothing."""

import os
import pickle
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from ol_jax.errors import InputError

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
CHOOSE_GPUS = {"JAX_LOCAL_DEVICE_IDS", "CUDA_VISIBLE_DEVICES"}

Answer = TypeVar("Answer")


def join(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """Before JAX touches a device. Under SLURM, Open MPI or on a TPU pod, all three may be absent."""
    given = [each is not None for each in (coordinator, processes, process)]
    if any(given) and not (all(given) and 0 <= (process or 0) < (processes or 0)):
        raise InputError(
            "Give --coordinator HOST:PORT, --processes N and --process-id from 0 to N - 1, or none."
        )
    is_local = coordinator is not None and coordinator.rpartition(":")[0] in LOOPBACK
    # JAX's own handler of SIGTERM would swallow the signal until training installs one.
    jax.config.update("jax_enable_preemption_service", False)
    # Only process 0 writes the cache. Were it alone to find a program there, the others would wait for ever
    # for its share of XLA's autotuning.
    jax.config.update("jax_enable_compilation_cache", False)
    shares_gpus = is_local and (processes or 0) > 1 and not os.environ.keys() & CHOOSE_GPUS
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            local_device_ids=process if shares_gpus else None,
            cluster_detection_method="deactivate" if all(given) else None,
            coordinator_bind_address=coordinator if is_local else None,
        )
    except ValueError as error:
        raise InputError(
            f"No cluster was found ({error}) Give --coordinator, --processes and --process-id."
        ) from None


def is_leader() -> bool:
    """The one process that writes a run's files."""
    return jax.process_index() == 0


def from_leader(ask: Callable[[], Answer]) -> Answer:
    """The leader's answer, or its `InputError`, in every process.

    The others must not look for a file that it may yet write: NFS would remember that there is none.
    """
    if jax.process_count() == 1:
        return ask()
    try:
        told = pickle.dumps(ask() if is_leader() else None)
    except InputError as error:
        told = pickle.dumps(error)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(told))))
    sent = np.frombuffer(told, np.uint8) if is_leader() else np.zeros(size, np.uint8)
    answer = pickle.loads(multihost_utils.broadcast_one_to_all(sent).astype(np.uint8).tobytes())
    if isinstance(answer, InputError):
        raise answer
    return answer


def wait_for_all() -> None:
    anywhere(False)


def anywhere(*facts: bool) -> list[bool]:
    """Whether each fact holds in any process. Clocks and signals differ, and all must act alike."""
    return [*map(bool, greatest(*facts))]


def greatest(*numbers: int) -> list[int]:
    """Of each number, over all processes."""
    if jax.process_count() == 1:
        return list(numbers)
    return np.max(multihost_utils.process_allgather(np.array(numbers, np.int32)), axis=0).tolist()
