"""One rule per ONNX operator. An operator without a rule is refused."""

from proofmark.components.verification.graph.rules import arithmetic, layout, windows
from proofmark.components.verification.graph.step import RULES

__all__ = ["RULES", "arithmetic", "layout", "windows"]
