"""The budgets at which a model is judged, unless the user names some."""

import math

from ol_jax.data.prices import PriceList

LADDERS = ((1, 1.5, 2, 2.5, 3, 4, 5, 8), (1, 2, 3, 5), (1, 3), (1,))
MAX_BUDGETS = 16
WIDE, WIDE_PURCHASES = 100, 50
"""With more than `WIDE` things to buy, the default budgets end at `WIDE_PURCHASES` mean prices."""


def default_budgets(prices: PriceList) -> list[float]:
    """Round amounts, from what must be spent to the price of everything."""
    paid = [float(price.cost) for price in prices.terms if price.cost > 0]
    if not paid:
        return [0.0]
    top = prices.total
    if len(paid) > WIDE:
        top = max(top * WIDE_PURCHASES / len(paid), max(paid), prices.required)
    decades = range(math.floor(math.log10(min(paid))), math.ceil(math.log10(top)) + 1)
    for ladder in LADDERS:
        rungs = [float(f"{rung}e{decade}") for decade in decades for rung in ladder]
        between = [rung for rung in rungs if max(min(paid), prices.required) <= rung < top]
        budgets = sorted({prices.money(prices.units(amount)) for amount in (prices.required, *between, top)})
        if len(budgets) <= MAX_BUDGETS:
            break
    return budgets
