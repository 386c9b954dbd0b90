"""Time Proofmark's verifier beside its peers on VNN-COMP families.

    python benchmarks/verification/competition.py DATA acasxu --cap 30 --peer 'nnenum=CMD {onnx} {vnnlib} {cap}'

DATA holds one folder per family, each with an `instances.csv` that has an `expected` column.
A peer is a command template over {onnx}, {vnnlib}, {cap} and {family}. Its last line of output must be
its verdict and its solve seconds, start-up left out. Rows are appended to `--results`, and a row that is
already there is not run again, so a long comparison can be resumed.
"""

import argparse
import csv
import resource
import shlex
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

OURS = "proofmark"
COLUMNS = ["family", "onnx", "vnnlib", "expected", "cap", "tool", "verdict", "seconds", "peak_mb", "loading"]
Outcome = tuple[str, float, float, float]
"""The last four columns. `loading` is the time to read the files, where that is not part of `seconds`."""
Tool = Callable[[Path, Path, float], Outcome]


def peak_mb(who: int) -> float:
    return resource.getrusage(who).ru_maxrss / 1024


def run_ours(onnx: Path, vnnlib: Path, cap: float) -> Outcome:
    from proofmark.components.verification.competition import run_instance

    result = run_instance(onnx, vnnlib, cap)
    return (
        result.verdict,
        result.solve_seconds,
        peak_mb(resource.RUSAGE_SELF),
        result.seconds - result.solve_seconds,
    )


def run_peer(template: str, onnx: Path, vnnlib: Path, cap: float) -> Outcome:
    fields = {"onnx": onnx, "vnnlib": vnnlib, "cap": cap, "family": onnx.parents[1].name}
    command = [word.format(**fields) for word in shlex.split(template)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    verdict, seconds = run.stdout.split()[-2:] if run.returncode == 0 else ("error", str(cap))
    return verdict, float(seconds), peak_mb(resource.RUSAGE_CHILDREN), 0.0


def measure(folder: Path, tools: dict[str, Tool], cap: float, every: int, results: Path) -> None:
    done = set(pd.read_csv(results)[["onnx", "vnnlib", "cap", "tool"]].itertuples(index=False, name=None))
    for row in pd.read_csv(folder / "instances.csv")[::every].itertuples():
        for name, tool in tools.items():
            if (row.onnx, row.vnnlib, cap, name) not in done:
                outcome = tool(folder / row.onnx, folder / row.vnnlib, cap)
                with results.open("a", newline="") as file:
                    csv.writer(file).writerow(
                        [folder.name, row.onnx, row.vnnlib, row.expected, cap, name, *outcome]
                    )


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """Per family and tool: verdicts, time with a miss counted as the cap, and ours on the same instances."""
    decided = rows.verdict.isin(["sat", "unsat"]) & (rows.seconds <= rows.cap)
    rows = rows.assign(
        decided=decided,
        wrong=decided & (rows.expected != "unknown") & (rows.verdict != rows.expected),
        seconds=rows.seconds.where(decided, rows.cap),
    )
    key = ["family", "onnx", "vnnlib", "cap"]
    rows = rows.merge(
        rows[rows.tool == OURS][[*key, "decided", "seconds", "loading"]], "left", key, suffixes=("", "_ours")
    )
    return rows.groupby(["family", "tool"]).apply(_totals)


def _totals(rows: pd.DataFrame) -> pd.Series:
    both = rows[rows.decided & rows.decided_ours.eq(True)]
    return pd.Series(
        {
            "run": len(rows),
            "decided": rows.decided.sum(),
            "wrong": rows.wrong.sum(),
            "seconds": rows.seconds.sum(),
            "ours decided": rows.decided_ours.eq(True).sum(),
            "ours seconds": rows.seconds_ours.sum(),
            "ours loading": rows.loading_ours.sum(),
            "both: seconds": both.seconds.sum(),
            "both: ours": both.seconds_ours.sum(),
            "both: ratio": both.seconds.sum() / both.seconds_ours.sum() if len(both) else None,
            "peak MB": rows.peak_mb.max(),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--cap", type=float, default=60.0)
    parser.add_argument("--every", type=int, default=1, help="take every n-th instance")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--peers-only", action="store_true")
    parser.add_argument("--results", type=Path, default=Path("build/verification-results.csv"))
    options = parser.parse_args()

    tools: dict[str, Tool] = {} if options.peers_only else {OURS: run_ours}
    tools |= {name: partial(run_peer, command) for name, command in (p.split("=", 1) for p in options.peer)}
    if not options.results.exists():
        options.results.write_text(",".join(COLUMNS) + "\n")
    for family in options.families:
        measure(options.data / family, tools, options.cap, options.every, options.results)
    print(summarise(pd.read_csv(options.results)).to_string(float_format="{:.5g}".format))


if __name__ == "__main__":
    main()
