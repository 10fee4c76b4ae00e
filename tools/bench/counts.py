"""What a training step of BERT-base asks of a card and of the host, counted on the stand-in."""

import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.commands import BIN, ROOT, measure
from bench.harness import ROUNDS, table
from bench.stand_in import STAND_IN, environment, traced_steps

BATCHES = [(64, 128), (16, 512)]
TIMED_STEPS = 200


def cuda_build(work: Path) -> Path:
    """Leaves the build that the other benchmarks use in its place."""
    build = ["cargo", "build", "--release", "--locked", "--workspace"]
    subprocess.run(["make", "-sC", ROOT / "tools/cuda-stand-in", f"OUT={STAND_IN}"], check=True)
    subprocess.run([*build, "--features=bertsmith-dev/cuda"], cwd=ROOT, check=True)
    tool = Path(shutil.copy(BIN / "bertsmith-dev", work))
    subprocess.run([*build, "--features=burn-bert-mlm/mpi"], cwd=ROOT, check=True)
    return tool


def gpu_counts(work: Path) -> None:
    tool, trace = cuda_build(work), work / "trace"

    def steps(batch: tuple[int, int], count: int, variables: dict[str, str]) -> Any:
        command = [str(tool), "cuda-steps", "--json", f"--steps={count}", *map(str, batch)]
        return measure(command, variables).report

    def rows() -> Iterator[list[str]]:
        for batch in BATCHES:
            steps(batch, 0, environment(mode="traffic", trace=trace))
            step = traced_steps(trace)[-1]
            idle = environment("driver", "cublas", mode="idle")
            rounds = [steps(batch, TIMED_STEPS, idle) for _ in range(ROUNDS)]
            median = {key: statistics.median(own[key] for own in rounds) for key in rounds[0]}
            yield [
                " × ".join(map(str, batch)),
                str(step.launches),
                f"{step.bytes_moved.total() / 1e9:.2f}",
                f"{1e3 * median['step_seconds']:.1f}",
                f"{median['first_step_seconds']:.1f}",
            ]

    header = ["Batch", "Launches", "GB moved", "Host's ms", "Seconds to compile"]
    table("A step of BERT-base on CUDA", header, rows())
