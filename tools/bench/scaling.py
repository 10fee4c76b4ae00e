"""How the training step scales with threads, row length and ranks."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.commands import measure, peer
from bench.harness import alternate, table
from bench.training import SCRATCH, SPEED, TINY, command, shards, train


def threads(work: Path) -> None:
    def rows() -> Iterator[list[str]]:
        # Long enough that the first step's page faults do not decide the ratios.
        for shape in (replace(TINY, steps=18), replace(SCRATCH, steps=12)):
            long = replace(shape, rows=shape.rows // 4, length=512)
            results = alternate(
                {
                    "one": partial(train, work, shape, threads=1),
                    "two": partial(train, work, shape, threads=2),
                    "long": partial(train, work, long, threads=2),
                }
            )
            one, two, at_512 = (result[SPEED] for result in results.values())
            arithmetic = long.flop_per_token() / shape.flop_per_token()
            yield [
                shape.name,
                *(f"{ratio:.2f}×" for ratio in (two / one, two / at_512, arithmetic)),
            ]

    header = ["Shape", "Two threads against one", "A token's cost at 512", "Its arithmetic"]
    table("Threads, and rows of 512 tokens against 128", header, rows())


def ranks(work: Path) -> None:
    launch = ["mpirun", "-n", "2", "--bind-to", "none", "--oversubscribe"]
    launch += ["--mca", "btl", "self,vader", *["--allow-run-as-root"] * (os.geteuid() == 0)]
    alone = command(work, SCRATCH, threads=1)
    job = (SCRATCH.config(), shards(work, SCRATCH.length), SCRATCH.rows, SCRATCH.steps)
    results = alternate(
        {
            "one": partial(measure, alone),
            "two": partial(measure, launch + alone),
            "their one": partial(peer, "ddp.speed", 1, *job),
            "their two": partial(peer, "ddp.speed", 2, *job),
        }
    )
    speeds = [result[SPEED] for result in results.values()]
    table(
        "Single-thread ranks, in tokens per second",
        ["", "One rank", "Two ranks", "Ratio"],
        (
            [name, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}×"]
            for name, (one, two) in [("Ours", speeds[:2]), ("Tuned PyTorch, DDP", speeds[2:])]
        ),
    )
    size, share = results["two"]["gradient_bytes"] / 1e6, results["two"]["communication_fraction"]
    print(f"\nA step sums {size:.1f} MB of gradients; that and waiting take {share:.1%} of it.")
    projection(size * 1e6)


def projection(measured_bytes: float) -> None:
    """A ring all-reduce that overlaps nothing, on 100 Gbit/s."""

    def row(name: str, size: float, seconds: float) -> list[str]:
        shares = (seconds / (seconds + 2 * (n - 1) / n * size / 12.5e9) for n in (8, 64))
        return [name, f"{size / 1e6:.1f} MB", f"{seconds:g} s", *(f"{s:.0%}" for s in shares)]

    base_bytes = 4 * 109_514_298
    cases = [("256/4/8", measured_bytes, 0.1), ("base", base_bytes, 0.1), ("base", base_bytes, 1)]
    header = ["Model", "Bytes a step", "Computing a step", "8 GPUs", "64 GPUs"]
    table("A projection, not a measurement", header, (row(*case) for case in cases))
