"""Writes the perturbed corpus."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from proofmark.components.errors import InputError
from proofmark.components.perturbations.perturbation import Perturbation, WeightPerturbation
from proofmark.components.registry import Needs, by_name
from proofmark.components.settings import ANY_PROBLEM
from proofmark.components.studies.study import Cell, Outcome, Study

if TYPE_CHECKING:
    from proofmark.components.perturbations.disturbance import Disturbance
    from proofmark.components.studies.bench import Bench


class Amplification(Study):
    """Each sample under each perturbation, level and repeat, with a manifest. It needs no model."""

    needs: ClassVar[Needs] = Needs(problems=ANY_PROBLEM)
    reads_sweeps: ClassVar[bool] = True
    method: str = "amplification"

    perturbations: tuple[Annotated[Perturbation, by_name(Perturbation)], ...] = ()
    """The spec's own unless given."""

    @property
    def own_perturbations(self) -> Sequence[Perturbation]:
        return self.perturbations

    def run(self, bench: Bench) -> Outcome:
        return self.write(bench.bind, bench.perturbations, bench.seed, bench.folder)

    def write(
        self,
        bind: Callable[[Perturbation], Disturbance],
        listed: Sequence[Perturbation],
        seed: int,
        folder: Path,
    ) -> Outcome:
        """`listed` are the spec's perturbations, of which those on weights are left out."""
        from proofmark.components.studies.corpus import write_corpus

        chosen = self.perturbations or [each for each in listed if not isinstance(each, WeightPerturbation)]
        if not chosen or any(isinstance(each, WeightPerturbation) for each in chosen):
            raise InputError(
                f"The study '{self.label}' needs perturbations of the input, not of the weights."
            )
        # The folder's name is ours, so that no name from the spec becomes a path.
        corpus = folder / f"corpus-{len(list(folder.glob('corpus-*')))}"
        counts = write_corpus([bind(each) for each in chosen], seed, corpus)
        rows: list[dict[str, Cell]] = [
            {"perturbation": name, "items": count} for name, count in counts.items()
        ]
        return Outcome(tables={"Corpus": rows}, files=[f"{corpus.name}/manifest.parquet"])
