"""What an attack works with: one batch at one budget."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from proofmark.components.attacks.ascent import Loss, Reading
from proofmark.components.attacks.ledger import Ledger
from proofmark.components.attacks.losses import ANY_OTHER
from proofmark.components.attacks.region import Region
from proofmark.components.attacks.surrogate import Pass, Surrogate
from proofmark.components.problems.classification import without
from proofmark.components.problems.regression import Regression
from proofmark.components.problems.structured import Structured
from proofmark.components.threat import Threat, per_sample, size


class Search:
    """Attacks see every threat as a plain ball cut to a box, because inputs are divided by their scale here.

    `rows` always index the batch, and may repeat.
    """

    def __init__(
        self, ledger: Ledger, threat: Threat, surrogate: Surrogate, generator: torch.Generator
    ) -> None:
        self.ledger, self.threat, self.surrogate, self.generator = ledger, threat, surrogate, generator
        self.device = generator.device
        self.goal, self.y = ledger.goal, ledger.goal_y.to(self.device)
        self.clean = ledger.clean.to(self.device)
        self._clean_logits: dict[Pass, Tensor] = {}
        self.notes: set[str] = set()
        self.proven = torch.zeros_like(ledger.open)
        """The samples that nothing within this budget can break."""
        self.dead_gradient = torch.zeros(len(self.y), dtype=torch.bool, device=self.device)
        scale = threat.domain.scale
        self._scale = None if scale is None else torch.where(scale > 0, scale, 1.0).float().to(self.device)
        self._slope = None if scale is None else scale.float().to(self.device)
        self.region = self._region()

    @cached_property
    def unlimited(self) -> "Search":
        """The same over every valid input, whatever its distance."""
        return Search(self.ledger, replace(self.threat, eps=torch.inf), self.surrogate, self.generator)

    @property
    def open_rows(self) -> Tensor:
        return (self.ledger.open & ~self.proven).nonzero().squeeze(1).to(self.device)

    def is_open(self, rows: Tensor) -> Tensor:
        return self.ledger.open.to(self.device)[rows]

    @property
    def losses(self) -> tuple[Loss, ...]:
        """What to climb, each in turn."""
        if isinstance(self.goal, Regression):
            return self.goal.attack_losses(self.clean.shape[1])
        return self.goal.losses if isinstance(self.goal, Structured) else (self.goal.attack_loss,)

    def clean_logits(self, how: Pass) -> Tensor:
        """As the surrogate gives them. The model's own answers may be probabilities that saturated into ties."""
        if how not in self._clean_logits:
            self._clean_logits[how] = self.surrogate.outputs(self.inputs(self.region.centre), how)
        return self._clean_logits[how]

    @cached_property
    def scores_tell(self) -> bool:
        """Scores of rounded inputs, or saturated probabilities, do not tell the way to the boundary."""
        return self.threat.domain.grid is None and torch.allclose(
            self.clean, self.clean_logits("exact"), 1e-3, 1e-3
        )

    def duels(self, rows: Tensor, most: int, how: Pass = "exact") -> Tensor:
        """(rows, rivals, 2): each sample's class beside its strongest wrong classes, or beside the target."""
        y = self.y[rows, None]
        if self.ledger.targeted:
            return torch.stack([torch.full_like(y, ANY_OTHER), y], 2)
        rivals = (
            without(self.clean_logits(how)[rows], y[:, 0]).topk(min(most, self.clean.shape[1] - 1)).indices
        )
        return torch.stack([y.expand_as(rivals), rivals], 2)

    def each_rival(self, most: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The open rows with a duel each, strongest rivals first. Few rows take several rivals at once."""
        rows = self.open_rows
        waiting, together = self.duels(rows, most), 1
        while waiting.shape[1] and (left := self.is_open(rows)).any():
            duels, waiting = waiting[left, :together], waiting[:, together:]
            yield rows[left].repeat_interleave(duels.shape[1]), duels.flatten(0, 1)
            together = len(self.y) // max(1, int(self.is_open(rows).sum()))

    def read(
        self,
        rows: Tensor,
        points: Tensor,
        loss: Loss,
        goals: Tensor,
        with_gradient: bool = True,
        how: Pass = "exact",
    ) -> Reading:
        """The surrogate's outputs, loss and gradient. A dead gradient is counted and replaced by noise."""
        outputs, values, gradient = self.surrogate.read(self.inputs(points), loss, goals, with_gradient, how)
        if gradient is not None:
            gradient = self._towards_categories(rows, gradient)
            gradient = self._revive(rows, gradient if self._slope is None else gradient * self._slope)
        return Reading(outputs, values, gradient)

    def scores(self, rows: Tensor, points: Tensor) -> Tensor:
        """The model's outputs at the valid inputs that these points stand for. Needs no gradients."""
        inputs = self.inputs(points)
        if self.threat.domain.grid is not None:
            inputs = self.threat.realise(self.ledger.batch.x[rows.cpu()], inputs.cpu())
        return self.surrogate.scores(inputs)

    def offer(self, rows: Tensor, points: Tensor, only: Tensor | None = None) -> Tensor:
        """Put the points, or those marked in `only`, before the judge. Returns which reached the goal."""
        reached = torch.zeros_like(rows, dtype=torch.bool)
        chosen = torch.arange(len(rows), device=self.device) if only is None else only.nonzero().squeeze(1)
        if len(chosen):
            ruled = self.ledger.offer(self.threat, rows[chosen].cpu(), self.inputs(points[chosen]))
            reached[chosen] = ruled.to(self.device)
        return reached

    def offer_last(self, rows: Tensor, points: Tensor) -> None:
        """Where a search ends, the user's model may give way although the surrogate just held."""
        judge, only = self.ledger.judge, None
        if (
            len(rows)
            and not judge.problem.graded
            and not judge.model.random
            and self.threat.domain.grid is None
        ):
            # Asking the model costs less than a ruling, which most of these would not pass.
            outputs = judge.outputs(self.inputs(points).cpu())
            only = ~judge.holds_clearly(outputs, self.ledger.batch.y[rows.cpu()]).to(self.device)
        self.offer(rows, points, only)

    def points(self, inputs: Tensor) -> Tensor:
        # Images are laid out as the surrogate wants them.
        layout = torch.channels_last if inputs.ndim == 4 else torch.preserve_format
        inputs = inputs.to(self.device, torch.float32, memory_format=layout)
        return inputs if self._scale is None else inputs / self._scale

    def inputs(self, points: Tensor) -> Tensor:
        return points if self._scale is None else points * self._scale

    def _region(self) -> Region:
        x, threat = self.ledger.batch.x, self.threat
        ends, grid = threat.box(x), threat.domain.grid
        if grid is not None:  # A part of a step that can never be completed would only lure the search.
            reaches = ((end - x) / grid + 1e-4 * (end - x).sign() for end in ends)
            lower, upper = (
                torch.where(grid > 0, x + reach.trunc() * grid, end)
                for reach, end in zip(reaches, ends, strict=True)
            )
            ends = lower, upper
        return Region(threat.norm, threat.eps, *map(self.points, (x, *ends)))

    def _towards_categories(self, rows: Tensor, gradient: Tensor) -> Tensor:
        """Within a one-hot group only a switch is possible, so its gradient points at the best category."""
        for group in map(list, self.threat.domain.one_hot):
            shape = (len(rows), *[1] * (gradient.ndim - 2), -1)
            own = self.inputs(self.region.centre[rows])[:, group].round().view(shape)
            reachable = self.inputs(self.region.upper[rows])[:, group].view(shape) > 0.5
            slope = gradient[..., group]
            best, which = slope.masked_fill(~reachable, -torch.inf).max(-1, keepdim=True)
            chosen = torch.zeros_like(slope).scatter_(-1, which, 1.0)
            worth = (best - (slope * own).sum(-1, keepdim=True)).nan_to_num(0.0, 0.0, 0.0)
            gradient[..., group] = worth / 2 * (chosen - own) + 1e-3 * (chosen - 0.5) * (
                slope.abs().amax(-1, keepdim=True)
            )
        return gradient

    def _revive(self, rows: Tensor, gradient: Tensor) -> Tensor:
        steepness = size(gradient, "l2")
        # Asking a GPU whether any is dead would stall it for longer than the repair takes.
        if not gradient.is_cuda and (steepness.isfinite() & (steepness > 0)).all():
            return gradient
        undefined, gradient = steepness.isnan(), gradient.nan_to_num(0.0, 0.0, 0.0)
        flat = size(gradient, "linf") == 0
        self.dead_gradient[rows] |= flat | undefined
        noise = torch.empty_like(gradient).normal_(generator=self.generator)
        return torch.where(
            per_sample(flat, gradient), noise if self._slope is None else noise * self._slope, gradient
        )
