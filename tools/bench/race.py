"""The time to reach the loss that Transformers' standard recipe has after 20 minutes."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.commands import BIN, peer
from bench.harness import table
from bench.learning import prepare, train

SECONDS = float(os.environ.get("BERTSMITH_RACE_SECONDS", 20 * 60))
RATES = [2e-3, 1e-3, 4e-3]
OUR_SECONDS = [1, 2, 4, 8, 16, 32, 64]
# `Trainer`'s and `run_mlm.py`'s defaults, as flags of ours.
STANDARD = {
    "init": "normal",
    "optim": "adamw",
    "dropout": 0.1,
    "mlm_probability": 0.15,
    "adam_beta2": 0.999,
    "weight_decay": 0,
    "lr_scheduler_type": "linear",
    "warmup_ratio": 0,
}


def their_runs(work: Path, shards: tuple[Path, Path]) -> dict[float, Any]:
    """The first rate runs against the clock. A rate does not change the speed, so the others take
    the same number of steps, untimed and with the same gradients by a shorter way."""
    job = (work / "vocab", *shards)
    timed = peer("standard.train", *job, RATES[0], SECONDS, None).report

    def repeat(rate: float) -> Any:
        return peer("standard.train", *job, rate, SECONDS, timed["steps"]).report

    with ThreadPoolExecutor() as pool:
        return dict(zip(RATES, [timed, *pool.map(repeat, RATES[1:])], strict=True))


def race(work: Path) -> None:
    shards = prepare(work)

    def ours(**flags: object) -> tuple[float, float]:
        """The seconds of the whole command, and the loss as Transformers scores it."""
        seconds = train(work, shards, **flags)["train_runtime"]
        return seconds, peer("training.held_out_loss", work / "model", shards[1]).report["loss"]

    curve = [ours(max_time=f"{seconds}s") for seconds in OUR_SECONDS]
    theirs = their_runs(work, shards)
    rate = min(theirs, key=lambda rate: theirs[rate]["curve"][-1][1])
    same_recipe = ours(max_steps=theirs[rate]["steps"], learning_rate=rate, **STANDARD)

    def rows() -> Iterator[list[str]]:
        for each in sorted(theirs):
            name = f"Transformers at {each:g}, {theirs[each]['steps']:,} steps"
            yield [name, f"{SECONDS:,.0f}", f"{theirs[each]['curve'][-1][1]:.2f}"]
        runs = [(f"Ours, with that recipe at {rate:g}", same_recipe)]
        runs += [
            (f"Ours, `--max-time {s}s`", run) for s, run in zip(OUR_SECONDS, curve, strict=True)
        ]
        for name, (seconds, loss) in runs:
            yield [name, f"{seconds:.1f}", f"{loss:.2f}"]

    table("Time to a loss", ["Run", "Seconds", "Held-out loss"], rows())
    lines = {
        f"Transformers, standard recipe at {rate:g}": theirs[rate]["curve"],
        "bertsmith": curve,
    }
    peer("plot.losses", lines, BIN.parent / "race.svg")
    print("The curves are in race.svg, beside the build.")
