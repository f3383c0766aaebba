"""Training a sweep's runs in as few batches as their programs and the memory allow."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ol_jax.core.stage import Stage
from ol_jax.errors import note, warn
from ol_jax.methods.protocol import Diverged
from ol_jax.training.devices import Devices
from ol_jax.training.driver import Options, train
from ol_jax.training.fits import Fit
from ol_jax.training.outline import bytes_a_device
from ol_jax.training.programs import program_of


def train_all(fits: Sequence[Fit], options: Options, max_bytes: int) -> bool:
    """Whether every run was trained to its end. A batch takes at most `max_bytes` of each device."""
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
            batch = own[start : start + width]
            assert batch[0].run is not None
            note(f"A batch of {len(batch):,}, from {batch[0].run.path.name}.")
            try:
                train(batch, replace(options, slots=width * len(own[0].members)))
            except Diverged:
                warn(f"{batch[0].run.path.name} diverged, and is left out.")
            except KeyboardInterrupt:
                return False
            for member in (each for fit in batch for each in fit.members):
                member.fitted.clear()
    return True


def _width(fits: Sequence[Fit], devices: Devices, max_bytes: int) -> int:
    """The runs in each batch: as many as fit, and about as many in the last as in the first."""
    batches = 1
    while (width := math.ceil(len(fits) / batches)) > 1:
        if (
            needed := bytes_a_device([each for fit in fits[:width] for each in fit.members], devices)
        ) <= max_bytes:
            break
        batches = max(math.ceil(batches * needed / max_bytes), math.ceil(len(fits) / (width - 1)))
    return width
