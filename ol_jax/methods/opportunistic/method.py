"""The method `opportunistic`: one stage, of which each step is a round of Algorithm 1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ol_jax.core.arrays import filled, under
from ol_jax.core.backend import is_old_gpu, matmul_precision
from ol_jax.core.encoder import Encoder
from ol_jax.core.noise import Noise
from ol_jax.core.rollout import rollout
from ol_jax.core.stage import Given, Metrics, Stage
from ol_jax.core.tiles import device_count, map_devices, map_tiles, replicated, spread
from ol_jax.data.dataset import Dataset, row_weights
from ol_jax.data.encoding import fit_encoder, padded
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows, Schema
from ol_jax.errors import warn
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.methods.handful import without_extremes, without_rare_gaps
from ol_jax.methods.opportunistic import learner as core
from ol_jax.methods.opportunistic import online
from ol_jax.methods.opportunistic.agent import blank_networks, greedy
from ol_jax.methods.opportunistic.building import draw_masks, learner_of, new_agent
from ol_jax.methods.opportunistic.certainty import kept_units, softmax_certainty
from ol_jax.methods.opportunistic.ensemble import Ensemble, stack
from ol_jax.methods.opportunistic.gains import path_firsts
from ol_jax.methods.opportunistic.learner import Learner, LearnerState
from ol_jax.methods.opportunistic.networks import Networks, initialised_on_host
from ol_jax.methods.opportunistic.recipes import RECIPES, resolved
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.methods.protocol import Fitted, Method, Online, Problem, Shape, Stored, StreamShape
from ol_jax.methods.unknown import blind_to_new_gaps

# How well a pair of networks buys and predicts on rows that it has not learned from.


def path_losses(
    learner: Learner, networks: Networks, cells: Float[Array, "rows features"], labels: Int[Array, " rows"]
) -> Float[Array, " rows"]:
    """The log loss along each row's greedy episode. Purchase t counts 1/t, so each doubling counts alike."""
    agent, steps = learner.agent, learner.agent.settings.horizon
    shares = 1 / jnp.arange(1.0, steps + 1)

    def row(sample: Float[Array, " features"], label: Int[Array, ""]) -> Float[Array, ""]:
        episode = rollout(agent.env_params, greedy(agent, networks), sample, learner.budget, steps=steps)
        firsts = path_firsts(agent, learner.inputs_of, networks.p_network, episode)[1:]
        chances = softmax_certainty(agent.task, networks.p_network, firsts)[:, label]
        # The 1e-4 bounds a row's loss, and must not take a sure and right answer's below 0.
        return jnp.average(-jnp.log(jnp.minimum(chances + 1e-4, 1)), weights=shares)

    with matmul_precision(agent.settings.precision):
        return jax.vmap(row)(cells, labels)


# The method.

MAX_HELD_OUT, ROWS_A_CHECK = 2048, 128
LONG_ROUND = 100
"""From this many updates on, a round repays the compiler's full effort."""


class Learning(NamedTuple):
    learning: LearnerState
    best: Networks
    """The target networks at their best check so far."""
    best_loss: Float[Any, ""]


class Opportunistic(Method):
    """Opportunistic Learning (Kachuee et al., ICLR 2019): the networks P and Q."""

    name = "opportunistic"
    settings = OpportunisticSettings
    recipes = tuple(RECIPES)
    learns_unlabelled = True
    built_in = online.BUILT_IN

    def defaults(
        self, shape: Shape, given: Mapping[str, Any], recipe: str, time_limit: float | None
    ) -> dict[str, Any]:
        return resolved(recipe, shape, given)

    def stages(self, problem: Problem) -> list[Stage]:
        settings = problem.settings
        if settings.precision == "bfloat16" and is_old_gpu():
            warn("This GPU has no bfloat16, so training goes on in float32.")
        learner = _learner(problem, self.encoder(problem))
        if problem.start is None:
            networks = initialised_on_host(blank_networks(learner.agent), problem.rng("networks"))
        else:
            networks = jax.tree.map(
                lambda leaf: np.asarray(leaf)[problem.fold % len(leaf)], problem.start.members
            )
        stage = Stage("rounds", _start, _round, settings.rounds, _best, constants=(learner, networks))
        return [
            stage._replace(
                rows=settings.envs,
                scheduled=True,
                arrange=_arranged,
                efforts=("least", "most" if settings.updates >= LONG_ROUND else "usual", "least"),
            )
        ]

    def model(self, problem: Problem, fitted: Fitted) -> Ensemble:
        schema, prices, settings = problem.dataset.schema, problem.dataset.prices, problem.settings
        agent = new_agent(schema, prices, settings, self.encoder(problem))
        return Ensemble.of(agent, stack([fitted["rounds"]]), draw_masks(settings, settings.predict_samples))

    def merged(self, models: Sequence[Ensemble]) -> Ensemble:
        joined = jax.tree.map(
            lambda *own: np.concatenate(own), *((each.members, each.narrowed) for each in models)
        )
        return replace(models[0], members=joined[0], narrowed=joined[1])

    def restore(self, stored: Stored) -> Ensemble:
        """Only the number of members is taken from the file. All other shapes follow from the settings."""
        settings, agent = stored.settings, new_agent(*stored[1:5])
        members = stack([blank_networks(agent)] * len(stored.arrays["members-q_network-head"]))
        kept = [kept_units(width, settings.dropout) for width in settings.p_widths]
        bank: Any = tuple(np.zeros((settings.predict_samples, units), np.int32) for units in kept)
        return Ensemble.of(
            agent,
            filled(members, under("members", stored.arrays)),
            filled(bank, under("bank", stored.arrays)),
        )

    def encoder(self, problem: Problem) -> Encoder:
        settings, dataset = problem.settings, problem.dataset
        encoding = settings.bins, settings.cuts, settings.known_flags, settings.empty_flags

        def fitted() -> Encoder:
            weights = row_weights(dataset.train.labels, problem.balanced_weights)
            rows = dataset.train
            if settings.bins:
                rows = without_rare_gaps(without_extremes(dataset.schema, rows))
            encoder = fit_encoder(dataset.schema, rows, weights, *encoding)
            encoder = blind_to_new_gaps(encoder, problem.features) if settings.empty_flags else encoder
            return padded(encoder) if settings.bins else encoder

        return (
            problem.start.encoder
            if problem.start
            else problem.once((encoding, settings.balance == "none"), fitted)
        )

    def online(self, model: Model, budget: float | None, code: UserCode) -> Online:
        return online.begin(model, budget, code)

    def on_stream(self, model: Model, stream: StreamShape, given: Mapping[str, Any]) -> Model:
        return online.adapted(model, stream, given)

    def stream_settings(self, stream: StreamShape, given: Mapping[str, Any]) -> OpportunisticSettings:
        return online.new_settings(stream, given)

    def untrained(
        self, schema: Schema, prices: PriceList, settings: Any, rows: Rows, bought: np.ndarray
    ) -> tuple[Encoder, Ensemble]:
        return online.untrained(schema, prices, settings, rows, bought)


def new_learner(dataset: Dataset, settings: OpportunisticSettings, code: UserCode = NO_CODE) -> Learner:
    """All that the pure core needs to learn from a table, with an encoder fitted on its training rows."""
    problem = Problem(
        dataset, settings, dataset.train, np.ones(len(dataset.train)), dataset.validation, code=code
    )
    return _learner(problem, Opportunistic().encoder(problem))


def _learner(problem: Problem, encoder: Encoder) -> Learner:
    """A round reads nothing of the remedy or the folds, so runs that differ in them share its program."""
    dataset, settings = problem.dataset, problem.settings
    own = replace(settings, folds=1, balance="none", ratio=None, stage_steps=None)
    units = dataset.prices.disjoint.units(math.inf if settings.budget is None else settings.budget)
    words: Any = problem.rng("learner").integers(2**32, size=2, dtype=np.uint32)
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    return learner_of(
        new_agent(dataset.schema, dataset.prices, own, encoder),
        problem.code,
        problem.class_weights,
        units,
        key,
    )


def _start(given: Given) -> Learning:
    """As `core.init`, but with the networks that the host drew. All else begins as zeros."""
    learner, networks = given.constants
    shapes = jax.eval_shape(core.init, learner, given.train.rows.cells[0], given.train.rows.labels[0])
    zeros = jax.tree.map(jnp.zeros_like, shapes)
    return Learning(zeros._replace(networks=networks, target=networks), networks, jnp.float32(jnp.inf))


def _round(given: Given, now: Learning) -> tuple[Learning, Metrics]:
    learner, _ = given.constants
    settings = replace(learner.agent.settings, rounds=given.steps)
    learner, rows = (
        learner._replace(agent=replace(learner.agent, settings=settings)),
        given.draw(settings.envs),
    )
    learning, info = core.train_round(learner, now.learning, rows.cells, rows.labels)
    now = now._replace(learning=learning)
    if settings.checks:
        # Checks crowd toward the start, where a small table peaks.
        shares = (np.arange(1, settings.checks + 1, dtype=np.float32) / settings.checks) ** 2
        is_due = jnp.any(jnp.ceil(given.steps * shares) == given.step + 1)
        loss = jax.lax.cond(
            is_due, partial(_held_out_loss, given, learner, learning.target), lambda: jnp.float32(jnp.inf)
        )
        best = jax.tree.map(partial(jnp.where, loss < now.best_loss), learning.target, now.best)
        now = now._replace(best=best, best_loss=jnp.fmin(loss, now.best_loss))
    figures = {"p_loss": info.losses.p, "q_loss": info.losses.q, "epsilon": info.epsilon}
    return now, figures | {"purchases": info.purchases, "best_held_out_loss": now.best_loss}


def _held_out_loss(given: Given, learner: Learner, networks: Networks) -> Float[Array, ""]:
    """On all validation rows by their weights or, of many, on some that are drawn by their weights."""
    rows, weights = given.validation.rows, given.validation.weights
    if len(weights) > MAX_HELD_OUT:
        rows, weights = given.validation.draw(Noise(jnp.uint32(0)), MAX_HELD_OUT), jnp.ones(MAX_HELD_OUT)
    losses = map_tiles(
        lambda tile: map_devices(path_losses, (learner, networks), tile), rows[:2], ROWS_A_CHECK
    )
    return jnp.average(losses, weights=weights)


def _best(given: Given, now: Learning) -> Networks:
    """With no check, the latest target networks."""
    return jax.tree.map(partial(jnp.where, jnp.isfinite(now.best_loss)), now.best, now.learning.target)


def _arranged(now: Learning) -> Learning:
    """The replay is divided among the devices, if their number divides its size."""
    replay, whole = now.learning.replay, replicated(now)
    if replay.capacity % device_count():
        return whole
    replay = whole.learning.replay._replace(episodes=spread(replay.episodes))
    return whole._replace(learning=whole.learning._replace(replay=replay))
