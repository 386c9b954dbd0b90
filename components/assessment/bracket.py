"""The bracket: no sample may be both proven and broken."""

from pathlib import Path

import pandas as pd
from pyarrow.parquet import read_schema

from proofmark.components.errors import SoundnessError


def check_bracket(attacked: Path, verified: Path) -> None:
    """Compare the run folders of one model and data set."""
    attacks, proofs = _rows(attacked, "attack", "distance"), _rows(verified, "certificate", "verdict")
    broken = attacks[~attacks["correct"]].groupby(["index", "norm"])["distance"].min()
    # A probabilistic certificate has no verdict: it is about another model than the one that was attacked.
    formal = proofs[proofs["verdict"].notna()]
    claimed = formal["correct"] | (formal["verdict"] == "proven")  # The figures count `correct`.
    proven = formal[claimed].groupby(["index", "norm"])["level"].max()
    conflicts = (broken - proven).loc[lambda gap: gap <= 0]
    if len(conflicts):
        raise SoundnessError(f"These samples are both proven and broken: {list(conflicts.index)}")


def _rows(folder: Path, kind: str, column: str) -> pd.DataFrame:
    """Only what is compared, since the whole table may not fit in memory."""
    file, wanted = folder / "samples.parquet", ["index", "norm", "level", "correct", column]
    stored = [name for name in read_schema(file).names if name in wanted]
    return pd.read_parquet(file, columns=stored, filters=[("kind", "=", kind)]).reindex(columns=wanted)
