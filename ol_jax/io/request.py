"""What a reader is told of the table that is wanted from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ol_jax.data.names import loose
from ol_jax.data.schema import TableOptions


@dataclass(frozen=True)
class Request:
    source: str
    """The file, for messages."""
    options: TableOptions
    features: Sequence[str] = ()
    """The columns of a model that is already trained."""
    needs_target: bool = True

    @property
    def expected(self) -> list[str]:
        """Every column that is known by name. They tell the header from any titles above it."""
        flags = self.options
        named = (flags.target, flags.id, flags.split_by, *flags.drop, *flags.categorical, *self.features)
        return [name for name in named if name]

    @property
    def trained_indices(self) -> list[int]:
        """Those of the columns x0, x1... that a trained model has, as features or set aside."""
        numbered = (name for name in self.expected if self.features and re.fullmatch(r"x[0-9]{1,5}", name))
        return [int(name[1:]) for name in numbered]

    @property
    def names_but_target(self) -> list[str]:
        return [name for name in self.options.names if loose(name) != loose(self.options.target or "")]

    @property
    def label_name(self) -> str:
        """For formats that keep the label apart: `y`, unless --names lists the target."""
        is_listed = len(self.names_but_target) < len(self.options.names)
        return self.options.target if self.options.target and is_listed else "y"
