"""The process in which the `debiai` client runs. It reads what `export` left in the working folder."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


def upload(plan: dict[str, Any]) -> None:
    from debiai.debiai import Debiai

    server = Debiai(plan["url"])
    if server.get_project(plan["project"]):
        sys.exit(f"The project {plan['project']} exists, and is never overwritten. Choose another name.")
    project = server.create_project(plan["project"])
    try:
        _fill(project, plan)
    except Exception:
        with suppress(Exception):  # Half a project would look like a whole one.
            server.delete_project(project)
        raise


def _fill(project: Any, plan: dict[str, Any]) -> None:
    import pandas as pd

    project.set_blockstructure([plan["block"]])
    project.set_expected_results(plan["results"])
    project.add_samples_pd(pd.DataFrame(plan["samples"], dtype=object))
    with Path("models.jsonl").open() as lines:
        for model in map(json.loads, lines):
            absent = [None] * len(model["samples"])
            columns = {one["name"]: model["columns"].get(one["name"], absent) for one in plan["results"]}
            table = pd.DataFrame({plan["block"]["name"]: model["samples"], **columns}, dtype=object)
            project.create_model(model["name"], model["metadata"]).add_results_df(table)


if __name__ == "__main__":
    try:
        upload(json.loads(Path("plan.json").read_text()))
    except Exception as error:  # The client's errors share no base class.
        sys.exit(" ".join(str(error).split())[:400] or type(error).__name__)
