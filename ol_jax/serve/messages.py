"""The JSON that goes in and out, described in the model's own features for OpenAPI."""

from dataclasses import fields
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model

from ol_jax.data.schema import Feature
from ol_jax.inference.model import Model
from ol_jax.limits import OF_A_SAMPLE, Limits

MAX_SAMPLES = 1000
STRICT = ConfigDict(extra="forbid", strict=True)
KNOWN = (
    "The values so far, in the order in which they came. Each counts as paid for. An empty result is null, "
    'and an order that could not be filled is "unavailable".'
)
UNAVAILABLE = "The features or bundles that cannot be had."


def request_type(model: Model, defaults: Limits) -> type[BaseModel]:
    """Names and values are left to `reading`, which keeps their order and explains its refusals."""
    schema, prices = model.schema, model.prices
    features = {own.name: _described(own, model, place) for place, own in enumerate(schema.features)}
    known = WithJsonSchema({"type": "object", "properties": features, "additionalProperties": False})
    names = [*dict.fromkeys([*schema.names, *prices.names])]
    unavailable = WithJsonSchema({"type": "array", "items": {"type": "string", "enum": names}})
    sample = create_model(
        "Sample",
        __config__=STRICT,
        known=(Annotated[dict[str, Any], known], Field(default_factory=dict, description=KNOWN)),
        unavailable=(Annotated[list[str], unavailable], Field(default_factory=list, description=UNAVAILABLE)),
        id=(str | int | None, Field(None, description="Under a mean cost, it picks one of two thresholds.")),
    )
    unless = {name: f" This server's default is {own}." for name, own in defaults.given().items()}
    limits: dict[str, Any] = {
        own.name: (own.type, Field(None, description=own.metadata["help"] + unless.get(own.name, "")))
        for own in fields(Limits)
        if own.name in OF_A_SAMPLE
    }
    samples = Field(max_length=MAX_SAMPLES, description=f"At most {MAX_SAMPLES:,}, which share the limits.")
    return create_model("Question", __config__=STRICT, samples=(list[sample], samples), **limits)  # type: ignore[valid-type]


def _described(feature: Feature, model: Model, place: int) -> dict[str, Any]:
    terms = [model.prices.terms[action] for action in model.prices.sellers[place]]
    ways = (
        (f"Costs {own.cost:f}" if own.cost else "Free")
        + f" in the bundle {own.bundle}" * bool(own.bundle)
        + f", or {own.later_cost:f} after another of the group {own.group}" * (own.later_cost < own.cost)
        + f", once {' and '.join(own.requires)} is known" * bool(own.requires)
        + "."
        for own in terms
    )
    described: dict[str, Any] = {"description": " ".join(ways)}
    if feature.categories is not None:
        described["examples"] = [*feature.categories]  # They are no `enum`, as other values are read too.
    is_text = feature.categories is not None or feature.time
    return described | {"type": ["string", "null"] if is_text else ["number", "string", "null"]}


class Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    order: list[str]
    """The features to get next. Empty means stop."""
    price: float
    """The most that the order will add to the cost."""
    prediction: str | float
    """The class, or the number, from what is known so far."""
    probabilities: dict[str, float]
    """Of each class, or of each range of a number."""
    certainty: float
    """The probability of the predicted class, or the standard deviation of a number."""
    cost: float
    """What the known values have cost."""
    acquired: list[str]
    """The features that were paid for, in order."""
    stopped: str | None
    """Why nothing more is ordered, in a sentence."""
    unusual: bool | None = None
    """Whether a known value lies far outside the training range."""
    rounds: int | None = None
    """Under max_rounds: how many orders have come back."""
    undecided: bool | None = None
    """Under max_error: whether the prediction is too uncertain for the guarantee."""
    set: list[str] | None = None
    """Under coverage: the classes that hold the truth that often, once the sample has stopped."""
    low: float | None = None
    """Of a number: the lower end of the interval of that coverage, or else of the 90% one."""
    high: float | None = None
    """The upper end of that interval."""


class Answers(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    samples: list[Answer]
    """In the order of the request."""
    warnings: list[str] = []
    """Only if there are any: an unseen category, or a guarantee that is not quite the one asked for."""


class Refusal(BaseModel):
    detail: str = Field(description="The cause. It quotes no value.")


def description(model: Model, defaults: Limits) -> dict[str, Any]:
    """What the page needs to know of a model."""
    schema = model.schema
    return {
        "target": schema.options.target,
        "classes": None if schema.scale else schema.classes,
        "features": [{"name": own.name, "categories": own.categories} for own in schema.features],
        "limits": defaults.given(),
    }
