"""A perturbation bound to its data: the one place where inputs are disturbed and made valid again."""

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Batch, Placement
from proofmark.components.errors import InputError, Unsupported
from proofmark.components.perturbations.draws import Draws
from proofmark.components.perturbations.methods.geometric import Geometric
from proofmark.components.perturbations.moving import in_sample, move_truth
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.plugins import answering_for, is_users

Normalisation = tuple[Tensor, Tensor]


class Disturbance:
    def __init__(
        self,
        perturbation: Perturbation,
        scene: Scene,
        seed: int,
        normalisation: Normalisation | None = None,
        device: str = "cpu",
    ) -> None:
        if obstacle := obstacle_to(perturbation, scene, normalisation):
            raise Unsupported(f"The perturbation '{perturbation.label}' cannot run. {obstacle}")
        self.data = scene.data
        self._normalisation = normalisation if perturbation.stage == "after" else None
        self.scene = scene.normalised(*self._normalisation) if self._normalisation else scene
        if perturbation.stage == "source":
            self.scene = scene.at_source()
        self.perturbation, self._seed, self._device = perturbation.fitted(self.scene), seed, device
        free = scene.changeable(perturbation.columns, perturbation.changes_categories)
        self._free = None if free.all() else free

    @property
    def repeats(self) -> int:
        return self.perturbation.repeats if self.perturbation.random else 1

    def __call__(self, batch: Batch, level: float, repeat: int = 0) -> Tensor:
        """The disturbed samples on the CPU, in the data's units."""
        x, position = batch.x, batch.position
        if not level:
            return x
        if self.perturbation.stage == "source":
            return self._at_source(position, level, repeat)
        if self._normalisation is None:
            return self._disturb(x, position, level, repeat)
        mean, std = self._normalisation
        # The model normalises once more, which gives it the disturbed values back.
        return self._disturb((x - mean) / std, position, level, repeat) * std + mean

    def moved(self, batch: Batch, level: float, repeat: int = 0) -> Batch:
        """The disturbed samples with their targets. Masks and boxes go where their image goes."""
        y, truth = batch.y, self.data.truth
        if level and truth and truth.form != "matches" and isinstance(self.perturbation, Geometric):
            rows = zip(y.split(1), batch.position.tolist(), strict=True)
            y = torch.cat(
                [self._moved_truth(truth.form, one, position, level, repeat) for one, position in rows]
            )
        return Batch(batch.position, self(batch, level, repeat), y)

    def _moved_truth(self, form: str, y: Tensor, position: int, level: float, repeat: int) -> Tensor:
        assert isinstance(self.perturbation, Geometric)
        size = self.data.shape[1], self.data.shape[2]
        at_source = self.perturbation.stage == "source" and self.data.placement
        placement = at_source(position) if at_source else Placement(size, size)
        draws = Draws(self._seed, self.perturbation.method, repeat, np.array([position]))
        sources = in_sample(self.perturbation.sources(level, draws, *placement.own), placement)
        return move_truth(form, y, sources, *placement.placed)

    def _at_source(self, position: np.ndarray, level: float, repeat: int) -> Tensor:
        def edit(image: np.ndarray, place: int) -> np.ndarray:
            return self._disturb(torch.from_numpy(image)[None], np.array([place]), level, repeat)[0].numpy()

        assert self.data.read_edited is not None
        return torch.from_numpy(self.data.read_edited(position, edit))

    def _disturb(self, x: Tensor, position: np.ndarray, level: float, repeat: int) -> Tensor:
        draws = Draws(self._seed, self.perturbation.method, repeat, position, self._device)
        # A user's method may work in place, which must not spoil the batch for the next level.
        own = x.to(self._device, copy=is_users(self.perturbation))
        with answering_for(self.perturbation):
            made = self.perturbation.apply(own, level, draws, self.scene)
        if not isinstance(made, Tensor) or made.shape != x.shape:
            label = self.perturbation.label
            raise InputError(f"The perturbation '{label}' must return a tensor of its input's shape.")
        made = made.detach().cpu().float().contiguous()
        if self.perturbation.stays_valid and not self._normalisation:
            made = self._valid(x, made)
        return made if self._free is None else torch.where(self._free, made, x)

    def _valid(self, x: Tensor, made: Tensor) -> Tensor:
        """Within the range, and for tables and series also on the grid of whole-number columns."""
        ends = self.data.input_range
        if self.data.kind == "image":
            return (
                made
                if not ends or (self.perturbation.within_range and ends == (0, 1))
                else made.clamp_(*ends)
            )
        domain = self.scene.domain
        if domain.grid is not None:
            grid = domain.grid.float()
            made = torch.where(grid > 0, x + ((made - x) / grid).round() * grid, made)
        lower, upper = (torch.as_tensor(end).float() for end in (domain.lower, domain.upper))
        if lower.isinf().all() and upper.isinf().all():
            return made
        # A value that was outside the range already is not repaired.
        return made.clamp(lower.minimum(x), upper.maximum(x))


def obstacle_to(perturbation: Perturbation, scene: Scene, normalisation: Normalisation | None) -> str | None:
    """Why a perturbation that suits this kind of data still cannot run."""
    if perturbation.stage == "source" and scene.data.read_edited is None:
        return "stage: source is for images from files or arrays. Use stage: before."
    if perturbation.stage == "after" and perturbation.changes_categories:
        return "Categories exist only before normalisation. Use stage: before."
    if perturbation.stage == "after" and not normalisation:
        return "stage: after needs model.normalize, since it acts on normalised values."
    if (
        isinstance(perturbation, Geometric)
        and scene.data.truth
        and not scene.changeable(perturbation.columns, False).all()
    ):
        return "It would move only some channels, and the masks or boxes can go with only one side."
    return perturbation.obstacle(scene)
