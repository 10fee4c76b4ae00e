"""What a teacher adds to a tiny model, beside Google's tiny BERT."""

import os
import statistics
import tomllib
from collections.abc import Iterator
from pathlib import Path

from bench.commands import ours, run
from bench.corpus import Shards, full_rows, prepare_english
from bench.harness import GOOGLE_TINY, MINILM, table
from bench.quality import FEW_SHOT_TASK, HELD_OUT_TASK, TOKENS_IN_STEP, task_cells, write_tasks

TASKS = [HELD_OUT_TASK, FEW_SHOT_TASK, "tags"]
TWO_MILLION_STEPS = 2_000_000 // TOKENS_IN_STEP
TWO_MILLION = f"max-steps={TWO_MILLION_STEPS}"
# Each has its flags, and whether it has the teacher's vocabulary or its own.
RUNS = {
    "No teacher, 2 M tokens": (f"model-type=modernbert {TWO_MILLION}", True),
    "MiniLM, 2 M tokens": (f"teacher={MINILM} {TWO_MILLION}", True),
    "MiniLM, ten minutes": (f"teacher={MINILM} max-time=10m", True),
    "Own vocabulary, no teacher, 2 M tokens": (f"model-type=modernbert {TWO_MILLION}", False),
    "Own vocabulary, MiniLM, 2 M tokens": (f"teacher={MINILM} {TWO_MILLION}", False),
}


def scores(model: Path | str, tasks: Path, names: list[str]) -> list[str]:
    results = {}
    for name in names:
        (train,), (held_out,) = ((tasks / name).glob(side) for side in ("train.*", "[dv]*"))
        results[name] = run(
            "burn-bert-mlm finetune",
            model_name_or_path=model,
            train_file=train,
            validation_file=held_out,
            output_dir=tasks / "finetuned",
            overwrite_output_dir=True,
            learning_rate=1e-3,
            **tomllib.loads((tasks / name / "task.toml").read_text()),
        )
    mean = statistics.mean(result["mean"] for result in results.values())
    return [*task_cells({"tasks": results}, names), f"{100 * mean:.1f}"]


def prepare_both(work: Path) -> tuple[Shards, Shards]:
    """The English corpus with a vocabulary of its own, and with MiniLM's."""
    own = prepare_english(work)
    sides = (
        full_rows(work / f"split/{side}.txt", MINILM, work / f"minilm-{side}")
        for side in Shards._fields
    )
    return own, Shards(*sides)


def teachers(work: Path) -> None:
    """`BERTSMITH_TRIALS` gives other runs, as for `quality`, and leaves out the held-out task."""
    shards = prepare_both(work)
    write_tasks(work / "tasks", None, with_held_out=True)
    trials = os.environ.get("BERTSMITH_TRIALS")
    runs = {f"`{flags.strip()}`": (flags, True) for flags in trials.split(";")} if trials else RUNS
    names = TASKS[1:] if trials else TASKS

    def rows() -> Iterator[list[str]]:
        if not trials:
            yield ["Google's tiny BERT", "", *scores(GOOGLE_TINY, work / "tasks", names)]
        for name, (flags, has_teachers_vocabulary) in runs.items():
            done = ours(
                "burn-bert-mlm train",
                train_data=shards[has_teachers_vocabulary].train,
                output_dir=work / "model",
                overwrite_output_dir=True,
                **dict(flag.split("=", 1) for flag in flags.split()),
            )
            yield [name, f"{done.seconds:.0f}", *scores(work / "model", work / "tasks", names)]

    table("Tiny models", ["Model", "Seconds", *map(str.capitalize, names), "Mean"], rows())
