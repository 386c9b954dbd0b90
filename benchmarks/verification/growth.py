"""Whole `verify` and `replay` commands on a subject of `benchmarks/subjects.py`, and on ten times its samples.

python benchmarks/verification/growth.py FOLDER table 10000 --method crown --eps 0.02
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter


def timed(*arguments: object) -> str:
    began = perf_counter()
    command = [Path(sys.executable).with_name("proofmark"), *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"proofmark {arguments[0]} failed")
    return f"{arguments[0]} {perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("subject")
    parser.add_argument("samples", type=int)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--eps", required=True)
    options = parser.parse_args()
    # In a process of its own, since a child's peak memory starts from its parent's.
    writer = [sys.executable, Path(__file__).parents[1] / "subjects.py", options.folder, options.subject]
    spec = json.loads(subprocess.check_output([*writer, str(10 * options.samples)]))
    spec["certificates"] = [{"method": options.method, "eps": options.eps}]
    for samples in (options.samples, 10 * options.samples):
        with TemporaryDirectory() as scratch:
            file, run, spec["data"]["limit"] = Path(scratch, "spec.yaml"), Path(scratch, "run"), samples
            file.write_text(json.dumps(spec))
            print(
                f"{samples:,} samples: {timed('verify', file, '--out', run)}; {timed('replay', run)}",
                end="; ",
            )
            [*_, figure] = json.loads((run / "result.json").read_text())["measurements"]
            print(f"the certificates took {figure['seconds']:.1f} s", flush=True)
