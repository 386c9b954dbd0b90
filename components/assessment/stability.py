"""Whether each answer is still the clean one, right or wrong."""

from collections.abc import Iterable

from proofmark.components.condition import Condition


def mark_stability(clean: Condition, conditions: Iterable[Condition]) -> None:
    """Give a classifier's rows the column `stable`.

    Attacks pass over a sample that is wrong already, so there it cannot count as stable.
    """
    if "prediction" not in clean.rows:
        return
    before = clean.rows.set_index("index")["prediction"]
    for one in conditions:
        if "prediction" in one.rows and "other_data" not in one.rows:
            answers = one.rows["prediction"].to_numpy()
            stable = (answers == before.reindex(one.rows["index"]).to_numpy()) & (answers >= 0)
            one.rows["stable"] = stable & one.rows["correct"].to_numpy() if one.kind == "attack" else stable
