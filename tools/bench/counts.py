"""What a training step asks of a card and of the host, counted on the stand-in."""

import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.commands import BIN, ROOT, measure
from bench.harness import ROUNDS, table
from bench.stand_in import STAND_IN, environment, traced_steps

STEPS = {
    "BERT-base, 64 × 128": "64 128",
    "ModernBERT-base, 16 × 512": "16 512 --modernbert",
    "ModernBERT 19×512, 64 × 128": "64 128 --modernbert --layers=19 --hidden-size=512",
    "ModernBERT 10×384, 64 × 128": "64 128 --modernbert --layers=10 --hidden-size=384",
    "ModernBERT 7×256, 64 × 128": "64 128 --modernbert --layers=7 --hidden-size=256",
}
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

    def steps(shape: str, count: int, variables: dict[str, str]) -> Any:
        command = [str(tool), "cuda-steps", "--json", f"--steps={count}", *shape.split()]
        return measure(command, variables).report

    def rows() -> Iterator[list[str]]:
        for name, shape in STEPS.items():
            steps(shape, 0, environment(mode="traffic", trace=trace))
            step = traced_steps(trace)[-1]
            idle = environment("driver", "cublas", mode="idle")
            # Each round has an empty cache, and so compiles.
            caches = ({"BERTSMITH_CACHE": tempfile.mkdtemp(dir=work)} for _ in range(ROUNDS))
            rounds = [steps(shape, TIMED_STEPS, idle | cache) for cache in caches]
            median = {key: statistics.median(own[key] for own in rounds) for key in rounds[0]}
            yield [
                name,
                str(step.launches),
                f"{step.bytes_moved.total() / 1e9:.2f}",
                f"{1e3 * median['step_seconds']:.1f}",
                f"{median['first_step_seconds']:.1f}",
            ]

    header = ["Step", "Launches", "GB moved", "Host's ms", "Seconds to compile"]
    table("A step on CUDA", header, rows())
