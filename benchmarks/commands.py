"""Whole commands beside another version's: python benchmarks/commands.py OTHER MNIST [CASE ...]

OTHER is a checkout of that version, as `git worktree add OTHER COMMIT` makes. The cases are digits, tiled, design and
ablation. Each figure is one run's wall time, imports included. torch's cache starts empty, and `tiled` fills it.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parents[1]


def run(checkout: Path, line: str, folder: Path, **variables: str) -> tuple[float, dict]:
    """The seconds that a command takes, and what it prints."""
    variables = os.environ | {"PYTHONPATH": str(checkout), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")} | variables
    command = [sys.executable, "-m", "qcnn_photonic", *line.split(), "--force", "--json"]
    start = time.perf_counter()
    printed = subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True).stdout
    return time.perf_counter() - start, json.loads(printed)


def scored(checkout: Path, line: str, folder: Path, **variables: str) -> tuple[float, float]:
    """The seconds, and the test accuracy: on the virtual chip, if there is one."""
    seconds, printed = run(checkout, line, folder, **variables)
    return seconds, printed.get("chip_accuracy") or printed["test_accuracy"]


def ablation(checkout: Path, folder: Path) -> tuple[float, float]:
    run(checkout, "train digits --preset ascella-tiled --steps 1 --out tiled", folder)
    seconds, _ = run(checkout, "study ablation tiled digits --runs 2 --workers 1 --out study", folder)
    with (folder / "study/ablation.csv").open() as table:
        return seconds, float(next(csv.DictReader(table))["accuracy"])


def row(case: str, ours: tuple[float, float], other: tuple[float, float]) -> None:
    times = f"{ours[0]:.1f} | {other[0]:.1f} | {ours[0] / other[0]:.2f}"
    print(f"| {case} | {times} | {100 * ours[1]:.2f} | {100 * other[1]:.2f} |", flush=True)


def compare(case: str, other: Path, mnist: Path, folder: Path) -> None:
    if case == "tiled":
        line = f"train {mnist} --preset ascella-tiled --out m"
        before, none = scored(other, line, folder), {"CXX": "none", "TORCHINDUCTOR_CACHE_DIR": str(folder / "empty")}
        for state, variables in {"cold cache": {}, "warm cache": {}, "no compiler": none}.items():
            row(f"`train` on MNIST, `ascella-tiled`, {state}", scored(HERE, line, folder, **variables), before)
    elif case == "ablation":
        row("`study ablation` of `ascella-tiled`, two runs", ablation(HERE, folder), ablation(other, folder))
    else:
        line = {"digits": "train digits", "design": "design digits --hardware ascella --workers 1"}[case]
        row(f"`{line}`", *(scored(checkout, f"{line} --out m", folder) for checkout in (HERE, other)))


if __name__ == "__main__":
    other, mnist = (Path(path).resolve() for path in sys.argv[1:3])
    print("| Command | Ours, s | Other, s | Ratio | Our accuracy | Other's |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for checkout in (HERE, other):  # Python then has its byte code, and the disk's cache the libraries.
            run(checkout, "train bas --steps 1 --out m", Path(scratch))
        for case in sys.argv[3:] or ("digits", "tiled", "design", "ablation"):
            compare(case, other, mnist, Path(scratch))
