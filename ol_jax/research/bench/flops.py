"""The products that the method needs, at two operations a weight. Dropped units and padding are left out."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from jax.extend.core import jaxprs_in_params

from ol_jax.methods.opportunistic.dropout import kept_units
from ol_jax.methods.opportunistic.recipes import PaperNet

DROPOUT = 0.5


def certainty_flops(net: PaperNet, samples: int) -> float:
    """For one state: the first layer once, and the kept units of the others for each sample."""
    return _dense([net.features, net.p_widths[0]]) + samples * _narrowed(net)


def training_flops(net: PaperNet, samples: int, replayed_rows: float) -> float:
    """For one transition: a pass to act, a certainty, and three passes for each replayed row."""
    joined = [net.features, *(p + q for p, q in zip(net.p_widths, net.q_widths, strict=True))]
    q = sum(_dense(layer) for layer in zip(joined[:-1], net.q_widths, strict=True))
    both = _dense([net.features, *net.p_widths, net.classes]) + q
    return both + _dense([joined[-1], net.features]) + samples * _narrowed(net) + 3 * replayed_rows * both


def traced_flops(jaxpr: Any) -> float:
    """The products of a traced program. A loop that ends on a condition is counted once."""
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
        inner = sum(map(traced_flops, jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total


def _narrowed(net: PaperNet) -> float:
    return _dense([*(kept_units(width, DROPOUT) for width in net.p_widths), net.classes])


def _dense(widths: Sequence[int]) -> float:
    return sum(2 * fan_in * fan_out for fan_in, fan_out in pairwise(widths))
