"""A stream's loop: buy, predict, and learn as labels come. How rows are batched changes nothing."""

import copy
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np

from ol_jax.core.ranges import COVERAGE
from ol_jax.core.rollout import NO_ACTION
from ol_jax.core.settings import Settings
from ol_jax.data.cells import essence
from ol_jax.data.dataset import Dataset
from ol_jax.data.names import listing
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError, warn
from ol_jax.inference.batches import map_rows
from ol_jax.inference.model import Cells, Model, env_params
from ol_jax.inference.operating import Paced, Threshold, uniform_hash
from ol_jax.inference.policy import Advice
from ol_jax.inference.predictions import Columns
from ol_jax.inference.user_code import NO_CODE, UserCode, check, require
from ol_jax.limits import Limits
from ol_jax.methods.protocol import STREAM_ROUND
from ol_jax.online.session import Holding, Index, Ledger, Session, Supply
from ol_jax.online.stream import warm_up
from ol_jax.online.stream.arrivals import StreamRows
from ol_jax.online.stream.control import Exploration, Pacing, Recency
from ol_jax.online.stream.learner import Actor, Draw, OnlineLearner, Played, advise, play
from ol_jax.online.stream.memory import HeldSample, Memory, Tally, hashed
from ol_jax.online.stream.terms import StreamConfig, adapted, new_settings

WARM_UP_PASSES, MAX_WARM_UP_STUDY = 10, 4000
"""With fewer passes, P may not yet use a dear feature, so that Q sees no gain in it and seldom buys it."""


class Answer(NamedTuple):
    id: str
    sample: HeldSample
    is_repeat: bool


@dataclass
class Progress:
    """All of a stream's state that is not an array."""

    tally: Tally = field(default_factory=Tally)
    memory: Memory = field(default_factory=Memory)
    exploration: Exploration = field(default_factory=Exploration)
    epsilon: float = 0.0
    """Changes only when the networks do, so that rows can be played ahead."""
    warm_up_labels: Counter[str] = field(default_factory=Counter)
    pacing: Pacing = field(default_factory=Pacing)


class StreamLoop:
    settings: Settings

    def __init__(self, terms: StreamConfig, model: Model | None = None, code: UserCode = NO_CODE) -> None:
        self.terms, self.code, self.progress = terms, code, Progress()
        self.learner: OnlineLearner | None = None
        self.rounds = 0
        self._warned: set[str] = set()
        if model is not None:
            self._adopt(OnlineLearner(model, terms, code))
        elif terms.frozen:
            raise InputError("A frozen stream learns nothing, so it needs a trained model to start from.")
        else:
            self.settings = settings = new_settings(terms)
            require(code, getattr(settings, "reward", None), settings.stop)
            check(code, terms.prices.arrays(), max(len(terms.classes), 2))

    @classmethod
    def begin(
        cls,
        terms: StreamConfig,
        trained: Model | None,
        rows: Callable[[], Dataset],
        code: UserCode,
        threshold: Threshold | None = None,
    ) -> Self:
        """A new stream, which may go on from a model that was not trained as one.

        `threshold` is the one under which it meets the mean cost. `rows` gives those that it was trained on,
        and is called only if the terms ask for another method.
        """
        process = cls(terms, trained and adapted(trained, rows, terms), code)
        if threshold is not None:
            process.progress.pacing.start = threshold.finite
        return process

    @property
    def model(self) -> Model:
        """As it stands. During the warm-up, one made from the samples so far."""
        if self.learner is not None:
            return self.learner.model
        return self._warmed_up()[0].model

    @property
    def paced(self) -> Paced | None:
        """The threshold for `model`. The stream's own swings with each round, and allows for exploring."""
        if self.terms.mean_cost is None:
            return None
        held = self.progress.memory.held.values()
        pacing = self._settled(*((self.learner, held) if self.learner else self._warmed_up()))
        return Paced(self.terms.mean_cost, pacing.settled or pacing.threshold)

    @property
    def schema(self) -> Schema | None:
        return None if self.learner is None else self.learner.schema

    def without_rows(self, labels_may_come: bool) -> Self:
        """A copy with only the samples that it has yet to learn from, to be stored.

        Those are the ones that await a label, if `labels_may_come`, and all of an unfinished warm-up.
        """
        bare, memory = copy.copy(self), self.progress.memory.without_ids()
        bare.progress = replace(self.progress, memory=memory)
        if self.learner is not None:
            bare.learner = self.learner.without_rows(memory.ready)
            bare.progress.pacing = self._settled(bare.learner, memory.held.values())
            bare.progress.memory = memory.without_rows(labels_may_come and not self.terms.frozen)
            bare.progress.warm_up_labels = Counter()
        return bare

    def finished(self) -> Self:
        """A copy with no samples at all, for a model that is given no late labels. It ends the warm-up."""
        bare, samples = copy.copy(self), list(self.progress.memory.held.values())
        bare.progress = replace(self.progress, memory=Memory(ready=self.progress.memory.ready))
        if self.learner is None and samples:
            warn(
                f"The stored model keeps no rows, so its first {self.progress.tally.samples:,} fix its "
                f"categories and scaling. Store it after {self.terms.warm_up_samples:,} for better ones."
            )
            learner, samples = self._warmed_up()
            bare._adopt(learner)
        bare = bare.without_rows(labels_may_come=False)
        if bare.learner is not None:
            bare.progress.pacing = self._settled(bare.learner, samples)
        return bare

    def take(self, arrivals: StreamRows, fetched: Mapping[str, Played] = {}) -> Iterator[Answer | None]:
        """Answer each row in turn, with None for a label on its own. A bad row raises, harming nothing.

        The samples in `fetched` have made their purchases already.
        """
        memory, tally = self.progress.memory, self.progress.tally
        ahead, rounds, played = range(0), -1, None
        for row, (given, label) in enumerate(zip(arrivals.ids, arrivals.labels, strict=True)):
            id = given or str(tally.samples + 1)
            if given and label is not None and arrivals.is_blank[row]:
                self.label(id, label)
                yield None
            elif given and (key := memory.key(id)) in memory.held:
                tally.repeated_samples += 1
                self._warn_once(
                    "repeat", f"The id {id!r} came again. A repeat is not bought or counted twice."
                )
                if label is not None and key not in memory.withheld:
                    self._offer(id, label)
                yield Answer(id, memory.held[key], is_repeat=True)
            elif id in fetched:
                sample = self._answer(arrivals, row, arrivals.cells(self.schema, row, 1)[0], fetched[id])
                self._hold(id, sample, label)
                yield Answer(id, sample, is_repeat=False)
            else:
                if played is None or row not in ahead or rounds != self.rounds:
                    cells = arrivals.cells(self.schema, row, STREAM_ROUND)
                    ahead, rounds = range(row, row + len(cells)), self.rounds
                    played = self._play(cells, arrivals.ids[row : ahead.stop])
                sample = self._answer(arrivals, row, cells[row - ahead.start], played[row - ahead.start])
                self._hold(id, sample, label)
                yield Answer(id, sample, is_repeat=False)
        if self.learner is not None and memory.ready and not self.terms.fills_rounds:
            self._learn_round(self.learner, memory.ready)
            self._adjust()

    def fetch(self, ids: Sequence[str], supply: Supply) -> dict[str, Played]:
        """Buy for samples whose cells `supply` fetches. Nothing changes until `take` is given the result."""
        step, draws = partial(advise, self._actor()), self._draws(ids)

        def advisor(holdings: Holding, rows: Index) -> Advice:
            return map_rows(step, holdings, Draw(*(each[rows] for each in draws)), size=STREAM_ROUND)

        session = Session(
            Ledger(self.terms.prices, self.settings, draws.budget, self.terms.max_rounds), advisor
        )
        session.run(supply)
        bought = session.ledger.purchases()
        return dict(
            zip(ids, _each(Played(bought.purchases, bought.paid, session.advice().probs)), strict=True)
        )

    def columns(self, samples: Sequence[HeldSample]) -> Columns:
        """The table of predictions."""
        answers = {
            name: [getattr(one, name) for one in samples] for name in ("prediction", "certainty", "cost")
        }
        answers["acquired"] = [tuple(self.terms.prices.features_of(one.purchases)) for one in samples]
        if self._is_number:
            for end, name in enumerate(("low", "high")):
                answers[name] = [one.interval and f"{one.interval[end]:.15g}" for one in samples]
        return answers

    def label(self, id: str, label: str) -> None:
        """The first label of a sample counts, whenever it comes."""
        memory, tally, label = self.progress.memory, self.progress.tally, self._spelled(label)
        sample = memory.held.get(id := memory.key(id))
        first = memory.early.get(id) if sample is None else sample.label
        if first is not None:
            tally.repeated_labels += 1
            tally.conflicting_labels += first not in (label, hashed(label, id))
        elif sample is None:
            tally.unmatched_labels += 1
            memory.early[id] = label
            memory.forget(self.terms.memory)
        else:
            sample.label = label
            tally.count_label(sample.is_right(label, self._is_number))
            if self._is_number and sample.prediction is not None:
                tally.numbers += 1
                tally.squared_error += (float(sample.prediction) - float(label)) ** 2
            if not self.terms.frozen:
                self._learn(sample, label)

    def _play(self, cells: Cells, given: Sequence[str]) -> list[Played]:
        """What these samples would buy now. Those with no id are numbered from 1 through the whole stream."""
        ids = [id or str(self.progress.tally.samples + 1 + offset) for offset, id in enumerate(given)]
        return _each(map_rows(partial(play, self._actor()), cells, self._draws(ids), size=STREAM_ROUND))

    def _actor(self) -> Actor:
        if self.learner is None:
            actor = Actor(env_params(self.terms.prices, self.settings), jax.random.key(self.settings.seed))
        else:
            actor = self.learner.actor(self.progress.epsilon)
        return actor._replace(max_rounds=self.terms.max_rounds)

    def _draws(self, ids: Sequence[str]) -> Draw:
        terms, prices = self.terms, self.terms.prices
        budgets, thresholds = np.full(len(ids), prices.budget(terms.budget), np.int32), np.zeros(len(ids))
        if terms.mean_cost is not None and self.learner is None:
            budgets[[self._chance(id, "buys") >= terms.buying_share for id in ids]] = prices.units(
                prices.required
            )
        elif terms.mean_cost is not None:
            thresholds = self.progress.pacing.threshold.for_rows(np.array(ids))
        seeds = np.array([zlib.crc32(id.encode()) for id in ids], np.uint32)
        return Draw(seeds, budgets, thresholds.astype(np.float32))

    def _answer(self, arrivals: StreamRows, row: int, cells: np.ndarray, played: Played) -> HeldSample:
        purchases, number = played.purchases, self.progress.tally.samples + 1
        bought = purchases[purchases != NO_ACTION].tolist()
        known = np.flatnonzero(is_known := self.terms.prices.known(purchases[None])).tolist()
        cost = self.terms.prices.money(played.paid.sum())
        if self.learner is None or played.probs is None:
            labels = self.progress.warm_up_labels
            commonest, count = labels.most_common(1)[0] if labels else (None, 0)
            values = arrivals.text(row, known)
            if self._is_number and labels:
                seen = np.repeat([*map(float, labels)], [*labels.values()])
                low, high = np.quantile(seen, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]).tolist()
                mean, spread = float(seen.mean()), float(seen.std())
                return HeldSample(number, values, bought, cost, f"{mean:.15g}", spread, interval=(low, high))
            return HeldSample(number, values, bought, cost, commonest, count / (labels.total() + 1))
        for feature in arrivals.unseen(row, known):
            self._warn_once(f"unseen {feature}", arrivals.tell_unseen(row, feature))
        for feature in np.flatnonzero(self.learner.far_out(cells[None], is_known)).tolist():
            self._warn_once(
                f"far {feature}",
                f"Sample {number:,} has a value of {self.terms.names[feature]!r} far outside what training "
                "saw. Check it, and any more, for a slip, another unit, or a code that needs --missing.",
            )
        probs, cues, values = played.probs, None, warm_up.as_values(cells, known)
        if self._is_number:
            forecast = self.learner.forecast(probs[None], shift=self.learner.shift(cells[None], is_known))
            value, spread, low, high = (float(part[0]) for part in forecast)
            return HeldSample(number, values, bought, cost, f"{value:.15g}", spread, interval=(low, high))
        if self.terms.recency and not self.terms.frozen:
            seen = self.recency.next_cues(probs)
            probs, cues = self.recency.probs(seen), seen.tolist()
        decided = self.learner.decide(probs)
        return HeldSample(number, values, bought, cost, self._classes[decided], float(probs[decided]), cues)

    def _hold(self, id: str, sample: HeldSample, label: str | None) -> None:
        memory, tally = self.progress.memory, self.progress.tally
        tally.count_sample(sample.cost)
        memory.held[key := memory.key(id)] = sample
        memory.forget(self.terms.memory)
        if key in memory.early:
            tally.unmatched_labels -= 1
            self.label(id, memory.early.pop(key))
        if label is not None:
            self._offer(id, label)
        while memory.withheld and next(iter(memory.withheld.values()))[0] <= tally.samples:
            id, (_, label) = memory.withheld.popitem(last=False)
            self.label(id, label)

    def _offer(self, id: str, label: str) -> None:
        """A label that came with its sample, unless the terms hold it back."""
        terms, progress = self.terms, self.progress
        if terms.label_share < 1 and not self._chance(id, "label") < terms.label_share:
            return
        if terms.label_delay:
            progress.memory.withheld[progress.memory.key(id)] = (
                progress.tally.samples + terms.label_delay,
                label,
            )
        else:
            self.label(id, label)

    def _learn(self, sample: HeldSample, label: str) -> None:
        progress = self.progress
        if self._classes and label not in self._classes:
            self._warn_once(
                "class",
                f"The label {label!r} is none of the classes {listing(self._classes)}. It counts as an error "
                "and teaches nothing. Name every class when the stream begins, with --classes.",
            )
        elif self.learner is None:
            progress.warm_up_labels[label] += 1
            self._end_warm_up_if_due()
        else:
            progress.tally.drifts += progress.exploration.drifted(not sample.is_right(label, self._is_number))
            if sample.cues is not None:
                age = progress.tally.samples - sample.number
                self.recency.learn(np.array(sample.cues), self._classes.index(label), age)
                sample.cues = None
            rounds = self.rounds
            self._study(self.learner, sample, progress.memory.ready)
            if self.rounds > rounds:
                self._adjust()

    def _adjust(self) -> None:
        """After a round."""
        progress = self.progress
        if self.terms.mean_cost is not None:
            progress.pacing.adjust(self.terms.mean_cost, progress.tally.samples, progress.tally.spent)
        progress.epsilon = self._epsilon()

    def _settled(self, learner: OnlineLearner, samples: Iterable[HeldSample]) -> Pacing:
        """A model that has stand-ins for its rows sets its own threshold, and needs none from here."""
        pacing = self.progress.pacing
        if self.terms.mean_cost is None or learner.model.summary:
            return pacing
        threshold = learner.threshold(samples, Limits(**self.terms.given()))
        return replace(pacing, settled=threshold or pacing.settled)

    def _study(self, learner: OnlineLearner, sample: HeldSample, ready: list[HeldSample]) -> None:
        weight = learner.repeats(str(sample.label))
        ready += [sample] * int(weight if weight == 1 else weight + self._chance(sample.number, "weight"))
        while len(ready) >= learner.round_size:
            self._learn_round(learner, ready)

    def _learn_round(self, learner: OnlineLearner, ready: list[HeldSample]) -> None:
        learner.learn(ready[: learner.round_size])
        del ready[: learner.round_size]
        self.rounds += 1

    def _end_warm_up_if_due(self) -> None:
        progress = self.progress
        if progress.tally.samples < self.terms.warm_up_samples:
            return
        if len(self._classes or progress.warm_up_labels) < 2:
            return
        if len(warm_up.classes_of(self.terms, list(progress.memory.held.values()))) >= 2:
            learner, samples = self._warmed_up()
            progress.memory.held.update(zip(progress.memory.held, samples, strict=True))
            progress.exploration.boost = 0.5
            self._adopt(learner)

    def _warmed_up(self) -> tuple[OnlineLearner, list[HeldSample]]:
        model, samples = warm_up.first_model(self.terms, list(self.progress.memory.held.values()))
        learner = OnlineLearner(model, self.terms, self.code)
        labelled = [sample for sample in samples if warm_up.teaches(sample, model.schema)]
        order = np.random.default_rng(0).permutation(len(labelled))
        ready: list[HeldSample] = []
        for at in np.resize(order, min(WARM_UP_PASSES * len(order), MAX_WARM_UP_STUDY)):
            self._study(learner, labelled[at], ready)
        return learner, samples

    def _adopt(self, learner: OnlineLearner) -> None:
        self.learner, self.settings = learner, learner.settings
        self.recency = Recency.new(len(learner.schema.classes))
        self.progress.epsilon = self._epsilon()
        self.rounds += 1

    def _epsilon(self) -> float:
        assert self.learner is not None
        return 0.0 if self.terms.frozen else self.progress.exploration.epsilon(self.learner.epsilon)

    @property
    def _classes(self) -> tuple[str, ...]:
        if self._is_number:
            return ()
        return self.terms.classes if self.learner is None else self.learner.schema.classes

    @property
    def _is_number(self) -> bool:
        return self.terms.options.is_regression

    def _spelled(self, label: str) -> str:
        classes = self._classes or self.progress.warm_up_labels
        if self._is_number or label in classes:
            return label
        alike = [name for name in classes if essence(name) == essence(label)]
        return alike[0] if len(alike) == 1 else label

    def _chance(self, *about: object) -> float:
        return uniform_hash(repr((self.settings.seed, *about)))

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)


def _each(played: Played) -> list[Played]:
    probs = [None] * len(played.paid) if played.probs is None else played.probs
    return list(map(Played, played.purchases, played.paid, probs))
