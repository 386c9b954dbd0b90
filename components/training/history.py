"""The record of a training run."""

from pydantic import BaseModel

_CATASTROPHE = 0.2
"""How far the one-step attack may flatter a model, and how far the model may fall, before it is called out."""
_LATE_FALL = 0.05


class Epoch(BaseModel):
    epoch: int
    eps: float
    """The budget at the epoch's end. It grows during the warm-up."""
    perturbation: float
    """The mean size of what the trainer added to its inputs."""
    loss: float
    validation_loss: float
    """On held-out training data, under attack at the full budget or as the method disturbs it."""
    validation_accuracy: float | None
    seconds: float
    clean_accuracy: float | None = None
    """On the same samples, undisturbed."""
    one_step_accuracy: float | None = None
    """On the same samples, under an attack of one step."""
    collapsed: bool = False
    """Whether the model gave all of them one class, although they have several."""
    ready: bool = True
    """Whether the method had done its work, such as embedding a watermark."""


class Standing(BaseModel):
    """A finished model on held-out training data, under Auto-PGD at its budget."""

    validation_loss: float
    validation_accuracy: float | None


class History(BaseModel):
    method: str
    epochs: list[Epoch] = []
    kept_epoch: int = 0
    warnings: list[str] = []
    resumed_after: int | None = None
    """The last epoch that an earlier, interrupted run had finished."""
    standing: Standing | None = None
    """For choosing among methods, whose own validations differ."""

    @property
    def kept(self) -> Epoch:
        return self.epochs[self.kept_epoch - 1]

    def add(self, epoch: Epoch, full_budget: float) -> bool:
        """Record an epoch, and say whether it is now the one to keep."""

        def merit(one: Epoch) -> tuple[bool, float, float]:
            # On unbalanced data, always naming the commonest class can outscore a model that has learnt.
            sound = one.ready and not one.collapsed and one.eps >= full_budget
            return sound, one.validation_accuracy or 0.0, -one.validation_loss

        self.epochs.append(epoch)
        if not self.kept_epoch or merit(epoch) >= merit(self.kept):
            self.kept_epoch = epoch.epoch
        return self.kept_epoch == epoch.epoch

    def conclude(self) -> None:
        """Say what went wrong on the way."""
        kept, last = self.kept, self.epochs[-1]
        fall = (kept.validation_accuracy or 0.0) - (last.validation_accuracy or 0.0)
        flattered = [
            one.epoch
            for one in (kept, last)
            if (one.one_step_accuracy or 0.0) - (one.validation_accuracy or 0.0) > _CATASTROPHE
        ]
        if kept.collapsed:
            self.warnings.append(
                "The trained model gives one class for every validation sample, so its accuracy under attack "
                "says nothing of robustness. Lower train.eps or train for longer."
            )
        elif flattered:
            self.warnings.append(
                f"Catastrophic overfitting: in epoch {flattered[0]} the model resists an attack of one step far "
                f"better than a longer one. Epoch {kept.epoch} is kept. Raise train.steps."
            )
        elif fall > _LATE_FALL:
            self.warnings.append(
                f"Validation accuracy fell by {100 * fall:.0f} points after epoch {kept.epoch}, which is kept."
            )
