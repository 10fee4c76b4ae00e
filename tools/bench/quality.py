"""What new models can do: bits per byte, grammar and three tasks, beside random weights."""

import lzma
import os
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.commands import run
from bench.harness import data_file, table
from bench.learning import prepare, steps_for, train

# No default is chosen by this task, so trials do not show it.
HELD_OUT_TASK = "entities"

# The flags of `train`, by a name for the table.
Runs = Mapping[str, Mapping[str, object]]


def sample(items: list[str], count: int) -> list[str]:
    return random.Random(0).sample(items, count)


def write_tasks(folder: Path, with_held_out: bool) -> list[str]:
    """Few labels, as most users have. Returns the tasks' names."""

    def write(task: str, files: dict[str, str]) -> str:
        (folder / task).mkdir(parents=True)
        for name, text in files.items():
            (folder / task / name).write_text(text)
        return task

    def read(name: str) -> str:
        return data_file(f"tasks/{name}").read_text()

    def treebank(part: str, sentences: int) -> str:
        text = lzma.decompress(data_file(f"tasks/ud-en-ewt/{part}.conllu.xz").read_bytes()).decode()
        return "\n\n".join(sample(text.strip().split("\n\n"), sentences)) + "\n\n"

    header, *intents = read("banking77/train.tsv").splitlines(keepends=True)
    tasks = {
        "tags": {
            "train.conllu": treebank("train", 500),
            "dev.conllu": treebank("dev", 1000),
            "task.toml": "num-train-epochs = 5\nper-device-train-batch-size = 16\n",
        },
        "intents": {
            "train.tsv": "".join([header, *sample(intents, 5000)]),
            "validation.tsv": read("banking77/validation.tsv"),
            "task.toml": "num-train-epochs = 4\n",
        },
        HELD_OUT_TASK: {
            "train.conll": read("wnut17/train.conll"),
            "dev.conll": read("wnut17/dev.conll"),
            "task.toml": "num-train-epochs = 3\n",
        },
    }
    if not with_held_out:
        del tasks[HELD_OUT_TASK]
    return [write(task, files) for task, files in tasks.items()]


def compare(work: Path, models: list[Path]) -> Any:
    return run(
        "burn-bert-mlm compare",
        *models,
        text=work / "split/validation.txt",
        pairs=data_file("tasks/blimp.jsonl.xz"),
        tasks=work / "tasks",
        output_dir=work / "compare",
    )


def cells(results: Any, tasks: list[str]) -> list[str]:
    scores = (results["tasks"][task] for task in tasks)
    return [
        f"{results['bits_per_byte']:.3f}",
        f"{100 * results['pair_accuracy']:.1f}",
        *(f"{100 * score['mean']:.1f} ± {100 * score['deviation']:.1f}" for score in scores),
    ]


def default_runs() -> Runs:
    return {
        f"{name} {size}, {millions} M tokens": {
            "model_type": name.lower(),
            "model_size": size,
            "max_steps": steps_for(millions * 1_000_000),
        }
        for name in ("BERT", "ModernBERT")
        for size, millions in [("tiny", 4), ("tiny", 16), ("mini", 4)]
    }


def trial_runs(trials: str) -> Runs:
    """From `max-time=90s; max-steps=500 optim=adamw`."""
    return {
        f"`{trial.strip()}`": dict(flag.split("=", 1) for flag in trial.split())
        for trial in trials.split(";")
    }


def quality(work: Path) -> None:
    trials = os.environ.get("BERTSMITH_TRIALS")
    runs = trial_runs(trials) if trials else default_runs()
    work = work / "quality"
    work.mkdir()
    shards = prepare(work)
    tasks = write_tasks(work / "tasks", with_held_out=not trials)

    def rows() -> Iterator[list[str]]:
        shown = []
        for name, flags in runs.items():
            train(work, shards, **flags)
            (entry,) = compare(work, [work / "model"])
            if (blank := cells(entry["random_weights"], tasks)) not in shown:
                shown.append(blank)
                yield ["Random weights", *blank]
            yield [name, *cells(entry, tasks)]

    header = ["Model", "Bits per byte", "BLiMP", *map(str.capitalize, tasks)]
    table("What new models can do", header, rows())
