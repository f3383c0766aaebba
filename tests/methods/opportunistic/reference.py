"""The inner loop of Algorithm 1 in plain Python, with exact decimal money."""

import math


def algorithm1(price_list, sample, preference, budget, sells_gaps, overshoot, stop):
    """Yields the (action, price, known features) of each purchase. `preference` scores the actions."""
    entries = {price.feature: price for price in price_list.entries}
    terms = [entries[names[0]] for names in price_list.actions]
    reveals = [{list(entries).index(name) for name in names} for names in price_list.actions]
    owned = {action for action, price in enumerate(terms) if price.cost == 0}
    spent = 0

    def asking(action):
        group = terms[action].group
        opened = group is not None and any(terms[other].group == group for other in owned)
        return terms[action].later_cost if opened else terms[action].cost

    def known():
        return set().union(*(reveals[action] for action in owned))

    while True:
        on_offer = [
            action
            for action in range(len(terms))
            if action not in owned
            and (sells_gaps or not all(math.isnan(sample[feature]) for feature in reveals[action]))
            and (asking(action) == 0 or (spent < budget if overshoot else spent + asking(action) <= budget))
        ]
        forced = [action for action in on_offer if terms[action].required or asking(action) == 0]
        if not forced and (not on_offer or stop(known())):
            return
        action = forced[0] if forced else max(on_offer, key=preference(known()).__getitem__)
        price = asking(action)
        spent += price
        owned.add(action)
        yield action, price, known()
