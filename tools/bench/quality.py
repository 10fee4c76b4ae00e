"""What new models can do: bits per byte, grammar and four tasks, beside random weights."""

import lzma
import os
import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

from bench.commands import run
from bench.corpus import Shards, data_file, prepare_english
from bench.harness import table

# No default is chosen by this task, so trials do not show it.
HELD_OUT_TASK = "entities"
# With all of its rows, Banking77 cannot tell ModernBERTs apart.
FEW_SHOT_TASK = "ten-shot intents"

FAMILIES = ["BERT", "ModernBERT"]
# The upper two of `finetune`'s three rates, since these runs are short.
RATES = {"tiny": [1e-3, 3e-3], "mini": [3e-4, 1e-3]}
TEXT_BYTES = 50_000
# The default batch, in full rows.
TOKENS_IN_STEP = 32 * 128


def sample(items: list[str], size: int) -> list[str]:
    return random.Random(0).sample(items, size)


def ten_of_each(lines: list[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for line in lines:
        seen[label := line.rsplit("\t", 1)[1]] += 1
        if seen[label] <= 10:
            yield line


def write_tasks(folder: Path, rates: list[float] | None, with_held_out: bool) -> list[str]:
    """Writes four tasks with few labelled rows, as most users have. Returns their names."""
    shared_keys = f"learning-rate = {rates}\n" if rates else ""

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
        FEW_SHOT_TASK: {
            "train.tsv": "".join([header, *ten_of_each(sample(intents, len(intents)))]),
            "validation.tsv": read("banking77/validation.tsv"),
            "task.toml": shared_keys + "num-train-epochs = 16\n",
        },
        HELD_OUT_TASK: {
            "train.conll": read("wnut17/train.conll"),
            "dev.conll": read("wnut17/dev.conll"),
            "task.toml": shared_keys + "num-train-epochs = 3\n",
        },
    }
    if not with_held_out:
        del tasks[HELD_OUT_TASK]
    for task, files in tasks.items():
        (folder / task).mkdir(parents=True)
        for name, text in files.items():
            (folder / task / name).write_text(text)
    return list(tasks)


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


def task_cells(results: Any, tasks: list[str]) -> list[str]:
    scores = (results["tasks"][task] for task in tasks)
    return [f"{100 * score['mean']:.1f} ± {100 * score['deviation']:.1f}" for score in scores]


def cells(results: Any, tasks: list[str]) -> list[str]:
    text_scores = [f"{results['bits_per_byte']:.3f}", f"{100 * results['pair_accuracy']:.1f}"]
    return text_scores + task_cells(results, tasks)


def measures(tasks: list[str]) -> list[str]:
    return ["Bits per byte", "BLiMP", *map(str.capitalize, tasks)]


def defaults(work: Path, shards: Shards, size: str, budgets: list[int]) -> None:
    """Scores both families at one size, after each budget in millions of tokens.

    Nothing is timed, so the families run at once and share the cores.
    """
    tasks = write_tasks(work / size, RATES[size], with_held_out=True)
    threads = max(1, len(os.sched_getaffinity(0)) // len(FAMILIES))

    def family_rows(family: str) -> list[list[str]]:
        flags = {"model_type": family.lower(), "model_size": size, "threads": threads}
        models = [work / f"{family}-{size}-{millions}" for millions in budgets]
        for millions, model in zip(budgets, models, strict=True):
            shards.pretrain(model, max_steps=millions * 1_000_000 // TOKENS_IN_STEP, **flags)
        entries = compare(work, work / size, models, threads=threads)
        rows = [[f"{family}, random weights", *cells(entries[0]["random_weights"], tasks)]]
        for millions, entry in zip(budgets, entries, strict=True):
            rows.append([f"{family}, {millions} M tokens", *cells(entry, tasks)])
        return rows

    with ThreadPoolExecutor() as pool:
        rows = chain.from_iterable(pool.map(family_rows, FAMILIES))
        table(f"What {size} models can do", ["Model", *measures(tasks)], rows)


def trials(work: Path, shards: Shards, runs: str) -> None:
    """Scores a model for each run, given as in `max-time=90s; max-steps=500 optim=adamw`."""
    tasks = write_tasks(work / "tasks", None, with_held_out=False)
    kept = {"output_dir": work / "compare"}

    def rows() -> Iterator[list[str]]:
        shown = []
        for flags in runs.split(";"):
            shards.pretrain(work / "model", **dict(flag.split("=", 1) for flag in flags.split()))
            (entry,) = compare(work, work / "tasks", [work / "model"], **kept)
            if (blank := cells(entry["random_weights"], tasks)) not in shown:
                shown.append(blank)
                yield ["Random weights", *blank]
            yield [f"`{flags.strip()}`", *cells(entry, tasks)]

    table("What new models can do", ["Model", *measures(tasks)], rows())


def quality(work: Path) -> None:
    shards = prepare_english(work)
    if runs := os.environ.get("BERTSMITH_TRIALS"):
        trials(work, shards, runs)
    else:
        defaults(work, shards, "tiny", [4, 16])
        defaults(work, shards, "mini", [4])
