"""How soon we have a model as good as the one that tuned PyTorch has after ten minutes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import quality
from bench.commands import ours, peer
from bench.corpus import prepare_english
from bench.harness import table
from bench.training import has_bf16

SECONDS = int(os.environ.get("BERTSMITH_RACE_SECONDS", 10 * 60))
# For each of our runs, the divisor of the peer's time and the seed.
OUR_RUNS = [(3, 0), (3, 1), (6, 0)]
TRIAL_SECONDS = 15


@dataclass
class Finisher:
    name: str
    folder: Path
    seconds: float
    tokens: int


def state_of(folder: Path) -> Any:
    return json.loads((folder / "trainer_state.json").read_text())


def our_run(work: Path, shards: Path, divisor: int, seed: int) -> Finisher:
    """The seconds are those of the whole command."""
    folder = work / f"ours-{divisor}-{seed}"
    flags = {"model_type": "modernbert", "max_time": f"{SECONDS // divisor}s", "seed": seed}
    done = ours("burn-bert-mlm train", train_data=shards, output_dir=folder, **flags)
    state = state_of(folder)
    name = f"Ours in {state['precision']}, seed {seed}"
    return Finisher(name, folder, done.seconds, state["counts"]["tokens"])


def their_run(work: Path, shards: Path, like: Path) -> Finisher:
    folder = work / "theirs"

    def tokens(seconds: int, precision: str) -> int:
        job = (like, state_of(like)["settings"], shards, seconds, precision, folder)
        return int(peer("race.train", *job).report["tokens"])

    precision = "f32"
    if has_bf16():
        precision = max(["f32", "bf16"], key=lambda each: tokens(TRIAL_SECONDS, each))
    return Finisher(f"PyTorch in {precision}", folder, SECONDS, tokens(SECONDS, precision))


def race(work: Path) -> None:
    shards = prepare_english(work).train
    # Our runs stand on both sides of the peer's, in case the machine's speed drifts.
    first = our_run(work, shards, *OUR_RUNS[0])
    field = [their_run(work, shards, first.folder), first]
    field += [our_run(work, shards, *run) for run in OUR_RUNS[1:]]

    tasks = quality.write_tasks(work / "tasks", quality.RATES["tiny"], with_held_out=True)
    entries = quality.compare(work, work / "tasks", [each.folder for each in field])
    rows = (
        [each.name, f"{each.seconds:.0f}", f"{each.tokens / 1e6:.1f}", *quality.cells(entry, tasks)]
        for each, entry in zip(field, entries, strict=True)
    )
    table("The race", ["Run", "Seconds", "Million tokens", *quality.measures(tasks)], rows)
