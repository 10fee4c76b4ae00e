"""What a training step asks of a GPU, with and without our kernels."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.commands import ROOT, TARGET, measure
from bench.harness import table


def gpu_counts(_work: Path) -> None:
    """Nothing is timed, so the unoptimized build of `just test-gpu` serves."""
    build = "cargo build --locked --workspace --features=bertsmith-dev/wgpu"
    subprocess.run(build.split(), cwd=ROOT, check=True)

    def rows() -> Iterator[list[str]]:
        for batch in [("16", "128"), ("4", "512")]:
            for name, flags in [("burn's", ["--plain"]), ("Ours", [])]:
                command = [str(TARGET / "debug/bertsmith-dev"), "count", "--json", "12", *batch]
                counts = measure(command + flags).report
                yield [
                    " × ".join(batch),
                    name,
                    *(f"{counts[key]:,}" for key in ("launches", "waits", "waits_to_log")),
                    *(f"{counts[key] / 1e6:,.0f}" for key in ("bytes_between_steps", "bytes_held")),
                ]

    header = ["Batch", "Kernels", "Launches", "Waits", "To log it", "MB between steps", "MB held"]
    table("A step of BERT-base on a GPU", header, rows())
