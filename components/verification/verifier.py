"""The family of verification methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from proofmark.components.registry import Method, Needs

if TYPE_CHECKING:
    from proofmark.components.condition import Condition
    from proofmark.components.subject import Subject
    from proofmark.components.threat import Domain
    from proofmark.components.verification.bounds.intervals import Bounds
    from proofmark.components.verification.bounds.region import Region
    from proofmark.components.verification.deadline import Deadline
    from proofmark.components.verification.graph.network import Network
    from proofmark.components.verification.questions import Certificate
    from proofmark.components.verification.task import Task


class Verifier(Method):
    """A method that bounds gives `bounds`; one that searches gives `prove`; any other gives `certify`."""

    family: ClassVar[str] = "verifier"
    package: ClassVar[str] = "proofmark.components.verification.methods"
    needs: ClassVar[Needs] = Needs(access="graph", problems=("classification", "regression", "segmentation"))

    complete: ClassVar[bool] = False
    """Whether it decides a ReLU network on a box, given the time."""
    starts_with: ClassVar[str | None] = None
    """The method whose `bounds` it would try first. Certificates take those for many samples at once."""
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1")
    probabilistic: ClassVar[bool] = False
    """Whether its results may be wrong by chance. They are then no proofs."""
    decides_properties: ClassVar[bool] = True
    defaults: ClassVar[dict[str, Any]] = {}
    """The keys of a certificate that have another default under this method."""
    refuses: ClassVar[tuple[str, ...]] = ("sigma", "draws", "alpha")
    """The keys of a certificate that it has no use for."""

    def certify(self, question: Certificate, subject: Subject, domain: Domain, seed: int) -> list[Condition]:
        from proofmark.components.verification.certificates import certify

        return certify(question, subject, domain)

    def compiles(self, varying: int) -> bool:
        """Whether it needs the compiled kernel when this many inputs vary."""
        return False

    def prepare(self, varying: int) -> None:
        """Do the one-off work that no time limit should pay for."""
        if self.compiles(varying):
            from proofmark.components.verification.solvers.circuit import load_kernel

            load_kernel()

    def bounds(self, network: Network, region: Region, deadline: Deadline) -> Bounds:
        """Sound bounds, of which the last are on the outputs."""
        from proofmark.components.verification.bounds.tightening import optimised_bounds

        return optimised_bounds(network, region, deadline)

    def prove(self, task: Task) -> bool:
        """Whether every case is refuted. Counterexamples go to `task.offer`."""
        return task.refute(self.bounds(task.network, task.region, task.deadline).lower[-1], self.method)
