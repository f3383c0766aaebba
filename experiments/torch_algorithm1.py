"""Algorithm 1 in PyTorch, a sample at a time: the baseline for `ol-jax bench train`.

It does the paper's work (1000 dropout samples for each certainty, an update of 128 rows every 1 + d/100
transitions) and wastes nothing that a careful user of PyTorch would not: the replay is a ring of tensors,
the first layer is computed once a state, Adam is fused, and a certainty is reused until the weights change.
"""

import copy
import time
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

SAMPLES, BATCH, TARGET_RATE, EPSILON = 1000, 128, 0.001, 0.1


class Networks(nn.Module):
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

    def certainty(self, inputs: Tensor) -> Tensor:
        units = self.p[0](inputs).relu().expand(SAMPLES, -1)
        for layer in self.p[1:-1]:
            units = layer(functional.dropout(units)).relu()
        return self.p[-1](functional.dropout(units)).softmax(dim=-1).mean(dim=0)


class Algorithm1:
    def __init__(self, networks: Networks, features: int, device: torch.device) -> None:
        self.online = networks.to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.online.parameters(), 1e-3, fused=True)
        self.features, self.device, self.capacity = features, device, 1000 * features
        self.states = torch.empty(self.capacity, features, device=device)
        self.rewards = torch.empty(self.capacity, device=device)
        self.actions, self.labels = torch.empty(2, self.capacity, dtype=torch.long, device=device)
        self.transitions = self.updates = 0

    @torch.no_grad()
    def play(self, sample: Tensor, label: int) -> None:
        state, known = torch.zeros_like(sample), torch.zeros_like(sample, dtype=torch.bool)
        before = None
        for _ in range(self.features):
            scores = torch.rand_like(sample) if torch.rand(()) < EPSILON else self.target(state)[1]
            action = scores.masked_fill(known, -torch.inf).argmax()
            slot = self.transitions % self.capacity
            self.states[slot], self.actions[slot], self.labels[slot] = state, action, label
            before = self.online.certainty(state) if before is None else before
            state[action], known[action] = sample[action], True
            after = self.online.certainty(state)
            self.rewards[slot] = (after - before).abs().sum()
            before = after
            self.transitions += 1
            if self.transitions >= (self.updates + 1) * (1 + self.features / 100):
                self.update()
                before = None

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


def transitions_per_s(
    features: int, classes: int, p_widths: tuple[int, ...], q_widths: tuple[int, ...], seconds: float
) -> float:
    """Plays whole episodes of random rows for at least `seconds`, after one to warm up."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    algorithm = Algorithm1(Networks(features, classes, p_widths, q_widths), features, device)

    def episode() -> None:
        algorithm.play(torch.randn(features, device=device), int(torch.randint(classes, ())))
        if device.type == "cuda":
            torch.cuda.synchronize()

    episode()
    first, start = algorithm.transitions, time.perf_counter()
    while time.perf_counter() - start < seconds:
        episode()
    return (algorithm.transitions - first) / (time.perf_counter() - start)
