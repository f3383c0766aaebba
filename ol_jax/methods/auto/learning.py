"""Trains the network in rounds, for as long as that helps on validation rows."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from ol_jax.core.encoder import encode
from ol_jax.core.stage import Batch, Given, Metrics, Stage
from ol_jax.core.task import Regression
from ol_jax.core.tiles import map_tiles, spread
from ol_jax.methods.auto.episodes import Arena, Episodes, Picks, draw_states, picks
from ol_jax.methods.auto.pooled import Network
from ol_jax.methods.auto.setup import LOOP, Known, encoder_of, rows_of, work_of
from ol_jax.methods.layers import Ensemble, Layers
from ol_jax.methods.protocol import Problem

BATCH, MAX_UPDATES = 256, 200
"""A round is about one pass over the rows in each of two states, and at most this many updates."""
WORK = 8e11
"""The operations for all rounds, at a unit of effort."""
FIRST_SHARE = 0.4
"""Of the rounds, those before there are plans."""
DECAY, LASSO = 2000, 600
"""Each is divided by the number of rows."""
AVERAGED_SHARE = 0.1
"""The weights that predict are an average over about this share of the updates so far."""
PATIENCE = 0.35
"""Training ends once this share of its rounds, and at least four, have brought nothing."""
LEAST_GAIN = 2e-3
"""As a share of the loss. Less than this counts as nothing."""
MAX_STOPPING_STATES, MAX_MEMBERS = 6144, 8
"""So many validation states cost about a tenth of a round. Further members cost more than they gain."""
LONG_ROUND = 100
"""From this many updates on, a round repays more of the compiler's effort."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Curriculum:
    arena: Arena
    updates: Int[Any, ""]
    """In each round."""
    most_rounds: Int[Any, ""]
    """Of this stage and the earlier one together."""
    learning_rate: Float[Any, ""]
    decay: Float[Any, ""]
    lasso: Float[Any, ""]
    """Pulls the weights of the first layer to 0, so that an input must earn its place."""


class Trained(NamedTuple):
    best: Network
    layers: Layers
    averaged: Layers
    moments: optax.OptState
    rounds: Int[Array, ""]


class Fitting(NamedTuple):
    trained: Trained
    least: Float[Array, ""]
    last_gain: Float[Array, ""]
    best_round: Int[Array, ""]
    """The loss when it last fell by enough, and the round."""
    most_rounds: Int[Array, ""]
    episodes: Int[Array, "tiles tile actions"]
    stopping: Picks
    wanted: Bool[Array, "states actions"]
    """What each of the states that decide when to stop has bought."""


def first_network(problem: Problem) -> Network:
    if problem.start:
        return problem.start.network
    encoder, most = encoder_of(problem), 4 * max(problem.settings.effort, 1) ** 0.25
    width = 64 * int(np.clip(round(math.sqrt(rows_of(problem) * problem.classes) / 120), 2, most))
    layers = Layers.new(
        problem.rng("network"), encoder.inputs, problem.settings.network_width or width, problem.classes
    )
    if (members := _members(problem)) > 1:
        layers = Ensemble.around(layers, problem.rng("members"), members)
    return Network(encoder, layers, problem.dataset.schema.scale and Regression(problem.classes).readout)


def _members(problem: Problem) -> int:
    """Each costs a pass through the upper layers, in training and in every answer."""
    return problem.settings.network_members or int(np.clip(problem.settings.effort**0.5, 1, MAX_MEMBERS))


def network_stages(problem: Problem, arena: Arena, network: Network) -> tuple[Stage, Stage]:
    """One on the mixture's own episodes, and one on those of the promising plans."""
    settings, rows = problem.settings, int(problem.dataset.class_sizes.sum())
    inputs, width = network.layers.first.kernel.shape
    updates = int(np.clip(2 * rows / BATCH, 10, MAX_UPDATES))
    weights = width * (inputs + _members(problem) * width)
    rounds = math.ceil(WORK * work_of(problem) / (6 * BATCH * updates * (weights + 20_000)))
    rates = (
        1e-3 * min(1 + rows * problem.classes / 50_000, 2.5),
        min(DECAY / rows, 2.0),
        min(LASSO / rows, 0.15),
    )

    efforts: Any = LOOP if updates < LONG_ROUND else ("least", "usual", "least")

    def stage(name: str, init: Any, needs: tuple[str, ...], own: int, most: int, share: float) -> Stage:
        course = Curriculum(arena, np.int32(updates), np.int32(most), *map(np.float32, rates))
        return Stage(
            name,
            init,
            _round,
            own + 1,
            _trained,
            _is_done,
            needs,
            course,
            updates * BATCH,
            share,
            efforts=efforts,
        )

    first, later = settings.first_rounds or int(FIRST_SHARE * rounds + 1), settings.later_rounds
    own, most = (rounds, rounds) if later is None else (later, first + later)
    return (
        stage("network", _begin, ("episodes",), first, first, 2.5),
        stage("further", _go_on, ("visits", "network"), own, most, 3),
    )


def _begin(given: Given, played: Episodes) -> Fitting:
    network = played.state.model.network
    assert network is not None
    moments = _optimiser(given.constants).init(network.layers)
    return _go_on(given, played, Trained(network, network.layers, network.layers, moments, jnp.int32(0)))


def _go_on(given: Given, played: Episodes, trained: Trained) -> Fitting:
    course: Curriculum = given.constants
    stopping = picks(course.arena, played.state, MAX_STOPPING_STATES)
    wanted = course.arena.wanted(played.state.ends, stopping.plan, stopping.slot, stopping.row)
    least, episodes = jnp.float32(jnp.inf), played.state.episodes
    return Fitting(trained, least, least, trained.rounds, course.most_rounds, episodes, stopping, wanted)


def _round(given: Given, now: Fitting) -> tuple[Fitting, Metrics]:
    """Steps of AdamW. Averaging replaces a schedule, so any round may be the last.

    A stage's first step learns nothing. It finds the loss that the best network so far has on the new states.
    """
    course: Curriculum = given.constants
    old, learns = now.trained, given.step > 0

    def update(number: Int[Array, ""], carry: tuple[Layers, Layers, Any]) -> tuple[Layers, Layers, Any]:
        layers, averaged, moments = carry
        batch = draw_states(given, course.arena, now.episodes, given.noise.fold(number), BATCH)
        gradients = jax.grad(lambda own: _loss(old.best._replace(layers=own), course, *batch))(layers)
        changes, moments = _optimiser(course).update(gradients, moments, layers)
        layers, pull = optax.apply_updates(layers, changes), course.learning_rate * course.lasso
        layers.first.kernel[...] -= layers.first.kernel[...].clip(-pull, pull)
        rate = 1 / (1 + AVERAGED_SHARE * (old.rounds * course.updates + number))
        return layers, optax.incremental_update(layers, averaged, rate), moments

    carry = old.layers, old.averaged, old.moments
    layers, averaged, moments = jax.lax.fori_loop(0, course.updates * learns, update, carry)
    tried = optax.tree.where(learns, averaged, old.best.layers)
    loss, rounds = _held_out_loss(given, now, old.best._replace(layers=tried)), old.rounds + learns
    is_best, has_gained = loss < now.least, loss < (1 - LEAST_GAIN) * now.last_gain
    best = old.best._replace(layers=optax.tree.where(is_best, tried, old.best.layers))
    now = now._replace(
        trained=Trained(best, layers, averaged, moments, rounds),
        least=jnp.where(is_best, loss, now.least),
        last_gain=jnp.where(has_gained, loss, now.last_gain),
        best_round=jnp.where(has_gained, rounds, now.best_round),
    )
    return now, {"held_out_loss": loss, "best_held_out_loss": now.least}


def _is_done(now: Fitting) -> Bool[Array, ""]:
    rounds = now.trained.rounds
    return (rounds >= now.most_rounds) | (rounds - now.best_round >= jnp.maximum(PATIENCE * rounds, 4))


def _trained(given: Given, now: Fitting) -> Trained:
    return now.trained


def _optimiser(course: Curriculum) -> optax.GradientTransformation:
    return optax.adamw(course.learning_rate, b2=0.99, weight_decay=course.decay, mask=_decays)


def _decays(layers: Layers) -> Any:
    """An ensemble's styles do not, or its members would grow alike."""
    return jax.tree.map(lambda leaf: leaf.ndim < 3, layers)


def _loss(network: Network, course: Curriculum, rows: Batch, known: Known) -> Float[Array, ""]:
    """The cross-entropy and, of a number, twice the squared error too. Each member answers for itself."""
    setup = course.arena.setup

    def losses(log_probs: Float[Array, "classes rows"]) -> Float[Array, " rows"]:
        own = -jnp.sum(log_probs * jax.nn.one_hot(rows.labels, len(log_probs), axis=0), 0)
        return own if setup.values is None else own + 2 * setup.losses(log_probs, rows.labels)

    return jax.vmap(losses)(network.of_members(encode(network.encoder, rows.cells.T, known.T))).mean()


def _held_out_loss(given: Given, now: Fitting, network: Network) -> Float[Array, ""]:
    setup, stopping = given.constants.arena.setup, now.stopping

    def losses(tile: tuple[Int[Array, " rows"], Bool[Array, "rows actions"]]) -> Float[Array, " rows"]:
        rows = given.validation.rows.take(spread(tile[0]))
        return setup.losses(network.log_probs(rows.cells.T, setup.known(rows.cells, tile[1]).T), rows.labels)

    weights = given.validation.weights[stopping.row] * stopping.is_first
    return jnp.average(map_tiles(losses, (stopping.row, now.wanted), 512), weights=weights)
