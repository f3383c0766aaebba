"""Images as tables: a column for each pixel and channel, whose name says where it lies."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from jaxtyping import Shaped

from ol_jax.data.prices import PriceList
from ol_jax.errors import InputError

PIXEL = re.compile(r"pixel(_\d+){2,3}")


def pixel_names(shape: Sequence[int]) -> list[str]:
    """`pixel_ROW_COLUMN`, and with channels `pixel_ROW_COLUMN_CHANNEL`, in the order of a flattened image."""
    return ["_".join(["pixel", *map(str, place)]) for place in np.ndindex(*shape)]


def flattened(
    images: Shaped[np.ndarray, "rows *image"],
) -> tuple[Shaped[np.ndarray, "rows pixels"], list[str]]:
    return images.reshape(len(images), -1), pixel_names(images.shape[1:])


def places(names: Sequence[str]) -> np.ndarray | None:
    """The row and the column, and any channel, of each feature; or None unless they are all pixels."""
    if not all(map(PIXEL.fullmatch, names)) or len({name.count("_") for name in names}) != 1:
        return None
    return np.array([name.split("_")[1:] for name in names], int)


def in_patches(prices: PriceList, patch: int | None, priced: bool) -> PriceList:
    """Each square of `patch` by `patch` pixels as one bundle. A pixel's channels always go together.

    Unless the pixels were `priced`, a bundle costs 1. If they were, it costs the sum of its features' prices.
    """
    where = places([price.feature for price in prices.entries])
    if patch is None and (where is None or where.shape[1] == 2 or priced):
        return prices
    if where is None:
        raise InputError(
            "A patch is a square of an image. Give an array of shape (n, height, width[, channels])."
        )
    if not isinstance(patch := 1 if patch is None else patch, Integral) or patch < 1:
        raise InputError(f"A patch cannot be {patch!r}. Give the pixels along its side, from 1 up.")
    if any(price.bundle or price.group or price.required or price.requires for price in prices.listed):
        raise InputError(
            "Patches cannot be laid over other bundles, groups or required pixels. Leave one out."
        )
    bundles, totals = [f"patch_{row}_{column}" for row, column in where[:, :2] // patch], {}
    for bundle, price in zip(bundles, prices.entries, strict=True):
        totals[bundle] = totals.get(bundle, 0) + price.cost if priced else 1
    pairs = zip(bundles, prices.entries, strict=True)
    return PriceList(tuple(replace(price, cost=totals[bundle], bundle=bundle) for bundle, price in pairs))
