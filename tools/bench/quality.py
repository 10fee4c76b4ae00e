"""What new models can do: bits per byte, grammar and three tasks, beside random weights."""

import lzma
import os
import random
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from bench.commands import run
from bench.harness import data_file, table
from bench.learning import prepare, steps_for, train

# No default is chosen by this task, so trials do not show it.
HELD_OUT_TASK = "entities"

FAMILIES = ["BERT", "ModernBERT"]
# The upper two of `finetune`'s three rates, since these runs are short.
RATES = {"tiny": [1e-3, 3e-3], "mini": [3e-4, 1e-3]}
TEXT_BYTES = 50_000


def sample(items: list[str], size: int) -> list[str]:
    return random.Random(0).sample(items, size)


def write_tasks(folder: Path, rates: list[float] | None, with_held_out: bool) -> list[str]:
    """Few labels, as most users have. Returns the tasks' names."""
    shared_keys = f"learning-rate = {rates}\n" if rates else ""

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
            "task.toml": shared_keys + "num-train-epochs = 5\nper-device-train-batch-size = 16\n",
        },
        "intents": {
            "train.tsv": "".join([header, *sample(intents, 5000)]),
            "validation.tsv": read("banking77/validation.tsv"),
            "task.toml": shared_keys + "num-train-epochs = 4\n",
        },
        HELD_OUT_TASK: {
            "train.conll": read("wnut17/train.conll"),
            "dev.conll": read("wnut17/dev.conll"),
            "task.toml": shared_keys + "num-train-epochs = 3\n",
        },
    }
    if not with_held_out:
        del tasks[HELD_OUT_TASK]
    return [write(task, files) for task, files in tasks.items()]


def compare(work: Path, tasks: Path, models: list[Path], **flags: object) -> Any:
    return run(
        "burn-bert-mlm compare",
        *models,
        text=work / "split/validation.txt",
        pairs=data_file("tasks/blimp.jsonl.xz"),
        max_text_bytes=TEXT_BYTES,
        tasks=tasks,
        **flags,
    )


def cells(results: Any, tasks: list[str]) -> list[str]:
    scores = (results["tasks"][task] for task in tasks)
    return [
        f"{results['bits_per_byte']:.3f}",
        f"{100 * results['pair_accuracy']:.1f}",
        *(f"{100 * score['mean']:.1f} ± {100 * score['deviation']:.1f}" for score in scores),
    ]


def measures(tasks: list[str]) -> list[str]:
    return ["Bits per byte", "BLiMP", *map(str.capitalize, tasks)]


def defaults(work: Path, shards: tuple[Path, Path], size: str, budgets: list[int]) -> None:
    """Both families at one size, after each budget of million tokens. Nothing is timed, so they
    share the cores."""
    tasks = write_tasks(work / size, RATES[size], with_held_out=True)
    threads = max(1, len(os.sched_getaffinity(0)) // len(FAMILIES))

    def family_rows(family: str) -> list[list[str]]:
        folder = work / f"{family}-{size}"
        flags = {"model_type": family.lower(), "model_size": size, "threads": threads}
        for millions in budgets:
            steps = steps_for(millions * 1_000_000)
            train(folder / str(millions), shards, max_steps=steps, **flags)
        models = [folder / f"{millions}/model" for millions in budgets]
        entries = compare(work, work / size, models, threads=threads)
        rows = [[f"{family}, random weights", *cells(entries[0]["random_weights"], tasks)]]
        for millions, entry in zip(budgets, entries, strict=True):
            rows.append([f"{family}, {millions} M tokens", *cells(entry, tasks)])
        return rows

    with ThreadPoolExecutor() as pool:
        rows = chain.from_iterable(pool.map(family_rows, FAMILIES))
        table(f"What {size} models can do", ["Model", *measures(tasks)], rows)


def repeats(work: Path) -> None:
    """Four million tokens of a tiny ModernBERT on the start of the corpus alone."""
    work = work / "repeats"
    work.mkdir()
    prepare(work)
    write_tasks(work / "tasks", RATES["tiny"], with_held_out=False)
    shutil.rmtree(work / "tasks/intents")
    settings = {
        "`--dropout 0`": {"dropout": 0.0},
        "Defaults": {},
        "`--dropout 0.1`": {"dropout": 0.1},
        "`--mlm-probability 0.5`": {"mlm_probability": 0.5},
    }
    shared = {"model_type": "modernbert", "max_steps": steps_for(4_000_000), "threads": 1}

    def start_of(part: str, characters: int) -> tuple[Path, int]:
        """Its shards, and their tokens."""
        text, shards = work / "start.txt", work / f"{part}-{characters}"
        text.write_text((work / f"split/{part}.txt").read_text()[:characters])
        layout = {"tokenizer": work / "vocab", "packing": "concat", "no_gather": True}
        written = run("shard-writer", text, output_dir=shards, **layout)
        return shards, written["post-process"]["non_pad_tokens"]

    # The corpus starts with one source, and so do both sides of its split.
    held_out, _ = start_of("validation", TEXT_BYTES)

    def cell(shards: Path, number: int, flags: dict[str, float]) -> str:
        folder = work / f"{shards.name}-{number}"
        loss = train(folder, (shards, held_out), **shared, **flags)["eval_loss"]
        (entry,) = run("burn-bert-mlm compare", folder / "model", tasks=work / "tasks", threads=1)
        return f"{loss:.2f}, {100 * entry['tasks']['tags']['mean']:.1f}"

    def row(characters: int) -> list[str]:
        shards, tokens = start_of("train", characters)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            found = pool.map(partial(cell, shards), count(), settings.values())
            return [f"{tokens:,} tokens, {4_000_000 / tokens:.0f} times", *found]

    header = ["Text", *settings]
    table("Held-out loss and tags after repeated text", header, map(row, [1_200_000, 300_000]))


def trials(work: Path, shards: tuple[Path, Path], runs: str) -> None:
    """`runs` is like `max-time=90s; max-steps=500 optim=adamw`."""
    tasks = write_tasks(work / "tasks", None, with_held_out=False)
    kept = {"output_dir": work / "compare"}

    def rows() -> Iterator[list[str]]:
        shown = []
        for flags in runs.split(";"):
            train(work, shards, **dict(flag.split("=", 1) for flag in flags.split()))
            (entry,) = compare(work, work / "tasks", [work / "model"], **kept)
            if (blank := cells(entry["random_weights"], tasks)) not in shown:
                shown.append(blank)
                yield ["Random weights", *blank]
            yield [f"`{flags.strip()}`", *cells(entry, tasks)]

    table("What new models can do", ["Model", *measures(tasks)], rows())


def quality(work: Path) -> None:
    work = work / "quality"
    work.mkdir()
    shards = prepare(work)
    if runs := os.environ.get("BERTSMITH_TRIALS"):
        trials(work, shards, runs)
    else:
        defaults(work, shards, "tiny", [4, 16])
        defaults(work, shards, "mini", [4])
