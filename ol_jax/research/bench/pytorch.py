"""The baselines of `ol-jax bench` in PyTorch: certainty under `torch.compile`, and Algorithm 1."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ol_jax.methods.opportunistic.recipes import PaperNet
from ol_jax.research.bench.timing import Rate, best, measure

THREADS = sorted({1, torch.get_num_threads()})


def with_best_threads(rate: Callable[[], Rate]) -> Rate:
    """The better rate of one thread and of all of them. PyTorch is left with that number."""
    rates = {}
    for threads in THREADS:
        torch.set_num_threads(threads)
        rates[threads] = rate()
    torch.set_num_threads(threads := max(rates, key=lambda count: rates[count].median))
    return rates[threads]


# Certainty under `torch.compile`: a baseline for `ol-jax bench certainty`.


@torch.no_grad()
def compiled_rate(
    net: PaperNet, sizes: Iterable[int], samples: int, precision: str, repeats: int, device: str
) -> Rate:
    """States a second at the best of `sizes`, each compiled for its own shape, in our precision."""
    dtype = getattr(torch, precision)
    certainty = torch.compile(TorchNetworks(*net).to(device, dtype).certainty, dynamic=False, fullgraph=True)

    def rate(size: int) -> Rate:
        inputs = torch.randn(size, net.features, device=device, dtype=dtype)
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        found = measure(lambda: certainty(inputs, samples), size, repeats, finish)
        return replace(found, memory_mb=torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else None)

    return best([rate(size) for size in sizes])


# Algorithm 1 in PyTorch, a sample at a time: the baseline for `ol-jax bench train`.
#
# It does the paper's work (the same dropout samples for a certainty, an update of 128 rows every 1 + d/100
# transitions) and wastes nothing that a careful user of PyTorch would not: the replay is a ring of tensors,
# the first layer is computed once a state, Adam is fused, and a certainty is reused until the weights change.

BATCH, TARGET_RATE, EPSILON = 128, 0.001, 0.1
TRANSITIONS_A_CALL = 44


class TorchNetworks(nn.Module):
    def __init__(
        self, features: int, classes: int, p_widths: tuple[int, ...], q_widths: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.p = nn.ModuleList(nn.Linear(m, n) for m, n in pairwise([features, *p_widths, classes]))
        joined = [features, *(p + q for p, q in zip(p_widths, q_widths, strict=True))]
        self.q = nn.ModuleList(nn.Linear(m, n) for m, n in zip(joined, [*q_widths, features], strict=True))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        p_units = q_units = inputs
        for p_layer, q_layer in zip(self.p[:-1], self.q[:-1], strict=True):
            p_units = functional.dropout(p_layer(p_units).relu())
            q_units = torch.cat([q_layer(q_units).relu(), p_units.detach()], dim=-1)
        return self.p[-1](p_units), self.q[-1](q_units)

    def certainty(self, inputs: Tensor, samples: int) -> Tensor:
        """For one state, or for a batch of them."""
        units = self.p[0](inputs).relu()
        units = units.expand(samples, *units.shape)
        for layer in self.p[1:-1]:
            units = layer(functional.dropout(units)).relu()
        return self.p[-1](functional.dropout(units)).softmax(dim=-1).mean(dim=0)


class Algorithm1:
    def __init__(self, networks: TorchNetworks, features: int, samples: int, device: str) -> None:
        self.online, self.samples = networks.to(device), samples
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.online.parameters(), 1e-3, fused=True)
        self.features, self.device, self.capacity = features, device, 1000 * features
        self.states = torch.empty(self.capacity, features, device=device)
        self.rewards = torch.empty(self.capacity, device=device)
        self.actions, self.labels = torch.empty(2, self.capacity, dtype=torch.long, device=device)
        self.transitions = self.updates = 0

    @torch.no_grad()
    def play(self, sample: Tensor, label: int) -> Iterator[None]:
        """One episode, which pauses after each update so that a long one can be timed in parts."""
        state, known = torch.zeros_like(sample), torch.zeros_like(sample, dtype=torch.bool)
        before = None
        for _ in range(self.features):
            scores = torch.rand_like(sample) if torch.rand(()) < EPSILON else self.target(state)[1]
            action = scores.masked_fill(known, -torch.inf).argmax()
            slot = self.transitions % self.capacity
            self.states[slot], self.actions[slot], self.labels[slot] = state, action, label
            before = self.online.certainty(state, self.samples) if before is None else before
            state[action], known[action] = sample[action], True
            after = self.online.certainty(state, self.samples)
            self.rewards[slot] = (after - before).abs().sum()
            before = after
            self.transitions += 1
            if self.transitions >= (self.updates + 1) * (1 + self.features / 100):
                self.update()
                before = None
                yield

    @torch.enable_grad()
    def update(self) -> None:
        rows = torch.randint(min(self.transitions, self.capacity), (BATCH,), device=self.device)
        logits, values = self.online(self.states[rows])
        taken = values.gather(1, self.actions[rows, None])[:, 0]
        loss = functional.cross_entropy(logits, self.labels[rows]) + functional.mse_loss(
            taken, self.rewards[rows]
        )
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(self.target.parameters()), list(self.online.parameters()), TARGET_RATE)
        self.updates += 1


def finish(result: Tensor) -> None:
    if result.is_cuda:
        torch.cuda.synchronize()


def sequential_rate(net: PaperNet, samples: int, repeats: int, device: str) -> Rate:
    """Transitions a second on random rows, with the better of one thread and all of them."""

    def rate() -> Rate:
        torch.manual_seed(0)
        algorithm = Algorithm1(TorchNetworks(*net), net.features, samples, device)

        def episodes() -> Iterator[None]:
            while True:
                sample, label = torch.randn(net.features, device=device), int(torch.randint(net.classes, ()))
                yield from algorithm.play(sample, label)

        def call() -> Tensor:
            for _ in range(updates):
                next(running)
            return algorithm.rewards

        running = episodes()
        return measure(call, round(updates * between_updates), repeats, finish)

    between_updates = 1 + net.features / 100
    updates = round(TRANSITIONS_A_CALL / between_updates)
    return with_best_threads(rate)
