"""What plain accuracy hides where some classes are rare."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from ol_jax.evaluation.metrics import Estimate
from ol_jax.preprocessing.imbalance.remedies import is_imbalanced

MAX_RANKED = 20
MISLEADING_GAP = 0.1


def pr_areas(
    probs: Float[np.ndarray, "rows classes"], labels: Int[np.ndarray, " rows"], classes: Sequence[str]
) -> dict[str, float]:
    """Each class's average precision against the rest; of many classes, only the rarest ones'."""
    from sklearn.metrics import average_precision_score

    present, sizes = np.unique(labels, return_counts=True)
    rarest = np.sort(present[np.argsort(sizes, kind="stable")[:MAX_RANKED]])
    return {classes[at]: float(average_precision_score(labels == at, probs[:, at])) for at in rarest}


def accuracy_warning(
    sizes: dict[str, int], points: Sequence[tuple[float, Estimate, dict[str, Estimate]]], balanced: bool
) -> str | None:
    """`points` have a limit, the accuracy there, and each class's recall."""
    counts = np.array(list(sizes.values()))
    if not points or not is_imbalanced(counts):
        return None
    commonest, share = max(sizes, key=sizes.__getitem__), counts.max() / counts.sum()
    text = f"Plain accuracy misleads here: always answering {commonest!r} scores {share:.1%}."
    for limit, accuracy, recall in reversed(points):
        if accuracy.value - np.mean([each.value for each in recall.values()]) >= MISLEADING_GAP:
            worst = min(recall, key=lambda name: recall[name].value)
            text += f" At a limit of {limit:g} the model scores {accuracy.value:.1%},"
            text += f" but finds {recall[worst].value:.0%} of {worst!r}."
            return text if balanced else f"{text} If rare classes matter, train with --balance weights."
    return text + " Judge by balanced accuracy."
