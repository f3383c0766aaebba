"""Orders of purchase that ignore what they see. Each is a priority for every action, for `Model.run`."""

import numpy as np
from jaxtyping import Float


def random_order(rows: int, actions: int, seed: int = 0) -> Float[np.ndarray, "rows actions"]:
    """A new order for each row."""
    return np.random.default_rng(seed).random((rows, actions), np.float32)
