"""The bracket: no sample may be both proven and broken."""

from pathlib import Path

import pandas as pd

from proofmark.components.errors import SoundnessError


def check_bracket(attacked: Path, verified: Path) -> None:
    """Compare the run folders of one model and data set."""
    attacks, proofs = (pd.read_parquet(folder / "samples.parquet") for folder in (attacked, verified))
    broken = (
        attacks[(attacks["kind"] == "attack") & ~attacks["correct"]]
        .groupby(["index", "norm"])["distance"]
        .min()
    )
    # A probabilistic certificate has no verdict: it is about another model than the one that was attacked.
    formal = (proofs["kind"] == "certificate") & (proofs.get("verdict") == "proven")
    proven = proofs[formal].groupby(["index", "norm"])["level"].max()
    conflicts = (broken - proven).loc[lambda gap: gap <= 0]
    if len(conflicts):
        raise SoundnessError(f"These samples are both proven and broken: {list(conflicts.index)}")
