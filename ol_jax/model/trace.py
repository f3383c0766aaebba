"""What a policy did with some rows. Evaluation reads nothing else."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int


@dataclass(frozen=True)
class Trace:
    purchases: Int[np.ndarray, "rows steps"]
    """The actions in the order bought, then `NO_ACTION`."""
    cost: Float[np.ndarray, " rows"]
    belief: Float[np.ndarray, "rows classes"]
    prediction: Int[np.ndarray, " rows"]

    @property
    def certainty(self) -> Float[np.ndarray, " rows"]:
        """The probability of the predicted class."""
        return np.take_along_axis(self.belief, self.prediction[:, None], axis=1)[:, 0]
