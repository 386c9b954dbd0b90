"""The worst input that the judge has accepted for each sample of a batch. It outlives the budgets."""

import numpy as np
import torch
from torch import Tensor

from proofmark.components.attacks.peaks import Peaks
from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch
from proofmark.components.judge import Judge, Ruling
from proofmark.components.problems.structured import Structured
from proofmark.components.problems.targeted import Targeted
from proofmark.components.threat import Threat


class Ledger:
    def __init__(self, judge: Judge, batch: Batch, target: int | None = None) -> None:
        self.judge, self.batch, self.targeted = judge, batch, target is not None
        self.goal = judge.problem if target is None else Targeted()
        self.goal_y = batch.y if target is None else torch.full_like(batch.y, target)
        self.clean = judge.outputs(batch.x)
        self.points, self.outputs = batch.x.clone(), self.clean.clone()
        self.broken = ~judge.problem.correct(self.clean, batch.y)
        self.distance = torch.where(self.broken | self.goal.graded, 0.0, torch.inf).double()
        self.peaks = Peaks(judge.problem, self.clean, batch.y)
        self.open = ~self.broken | self.goal.graded
        """The samples that are still worth attacking."""
        if self.targeted:
            self.open = self.goal.correct(self.clean, self.goal_y) & (batch.y != self.goal_y)

    def offer(self, threat: Threat, rows: Tensor, proposals: Tensor) -> Tensor:
        """Have the proposals for these rows judged. Returns which of them reached the goal."""
        x = self.batch.x[rows]
        ruling = self.judge.rule(threat, x, self.batch.y[rows], proposals)
        distance = threat.distance(x, ruling.points)
        self.peaks.see(rows, ruling, distance)
        reached = (
            ruling.broken & ~self.goal.correct(ruling.outputs, self.goal_y[rows]) & (not self.goal.graded)
        )
        if self.goal.graded:
            keep = self._more_wrong(rows, ruling)
        else:
            nearer = self.open[rows] | (distance < self.distance[rows])
            keep = (reached & nearer) | (ruling.broken & ~self.broken[rows])
        # Where a row repeats, a proposal that reached the goal goes before one that did not.
        candidates = torch.cat([(keep & reached).nonzero(), (keep & ~reached).nonzero()]).squeeze(1)
        keep = candidates[np.unique(rows[candidates].numpy(), return_index=True)[1]]
        kept = rows[keep]
        self.points[kept], self.outputs[kept] = ruling.points[keep], ruling.outputs[keep]
        self.distance[kept], self.broken[kept] = distance[keep], ruling.broken[keep]
        self.open[rows[reached]] = False
        return reached

    def _more_wrong(self, rows: Tensor, ruling: Ruling) -> Tensor:
        severity = self.goal.severity if isinstance(self.goal, Structured) else self.goal.loss
        new, old = (
            severity(outputs, self.goal_y[rows]).nan_to_num(torch.inf, torch.inf)
            for outputs in (ruling.outputs, self.outputs[rows])
        )
        return ruling.admitted & torch.where(ruling.broken == self.broken[rows], new > old, ruling.broken)

    def record(self, condition: Condition) -> None:
        """Write down how the batch stands within the condition's budget."""
        within = Threat.covers(torch.inf if condition.level is None else condition.level, self.distance)
        outputs = torch.where(within[:, None], self.outputs, self.clean)
        columns = self.judge.problem.columns(outputs, self.batch.y) | {
            "distance": self.distance.numpy().copy()
        }
        columns |= self.peaks.columns
        if self.targeted:
            columns["reached_target"] = ~self.goal.correct(outputs, self.goal_y).numpy()
        condition.add_rows(self.batch.position, columns)
        shown = np.flatnonzero(within & self.broken)
        condition.add_examples(self.batch.position[shown], self.points.numpy()[shown])
