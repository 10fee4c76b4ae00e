"""What longer runs on a GPU learn. Runs that are not timed share the GPU."""

import json
import shutil
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench import quality
from bench.card.plan import Plan
from bench.commands import CommandError, attempt, logged, pretrain, run
from bench.corpus import Shards, data_file, full_rows, prepare, prepare_english, unpacked

Runs = dict[str, dict[str, object]]

ROWS = 128
RATES = [1e-4, 3e-4]
LARGE_VOCABULARY = 250_000
SEEDS = [0, 1, 2]
# A spike is measured against the median of this many earlier lines of the log.
RECENT = 20


def scored(plan: Plan, title: str, shards: Shards, runs: Runs, at_once: bool) -> None:
    """Trains each of `runs`, and scores it on the tasks in `plan.work / "tasks"`."""
    tasks = sorted(path.name for path in (plan.work / "tasks").iterdir())
    folders = [plan.work / f"run-{number}" for number in range(len(runs))]
    if plan.is_rehearsal:
        for name in tasks[:-1]:
            shutil.rmtree(plan.work / "tasks" / name)
        tasks = tasks[-1:]
        settings = "learning-rate = 1e-3\nnum-train-epochs = 1\nseeds = 2\n"
        (plan.work / "tasks" / tasks[0] / "task.toml").write_text(settings)

    def train(folder: Path, flags: dict[str, object]) -> Any:
        return shards.pretrain(folder, **flags)

    def row(name: str, folder: Path, trained: Any) -> list[str]:
        comparing = {"tasks": plan.work / "tasks", **plan.device()}
        (entry,) = run("burn-bert-mlm compare", folder, **comparing)
        cells = quality.task_cells(entry, tasks)
        return [name, f"{logged(folder, 'tokens')[-1]:,.0f}", f"{trained['eval_loss']:.3f}", *cells]

    with ThreadPoolExecutor(len(runs) if at_once else 1) as pool:
        trained = list(pool.map(train, folders, runs.values()))
    with ThreadPoolExecutor(len(runs)) as pool:
        header = ["Model", "Tokens", "Held-out loss", *map(str.capitalize, tasks)]
        plan.table(title, header, pool.map(row, runs, folders, trained))


def english(plan: Plan) -> Shards:
    quality.write_tasks(plan.work / "tasks", RATES, with_held_out=True)
    return prepare_english(plan.work)


def fp16(plan: Plan) -> None:
    shards, steps = prepare_english(plan.work), plan.steps(1000)
    # The CPU has no fp16.
    precisions = ["bf16", "f32" if plan.is_rehearsal else "fp16"]
    models = {
        "BERT small, AdamW": plan.run("small", 64) | {"optim": "adamw"},
        "ModernBERT mini, Muon": plan.run("mini", 64) | {"model_type": "modernbert"},
    }

    def result(name: str, precision: str, seed: int) -> tuple[float, int]:
        folder = plan.work / f"{name}-{precision}-{seed}"
        flags = models[name] | {"precision": precision, "seed": seed, "max_steps": steps}
        loss = shards.pretrain(folder, eval_strategy="no", **flags)["eval_loss"]
        state = json.loads((folder / "trainer_state.json").read_text())
        return loss, state.get("skipped_steps", 0)

    def row(name: str) -> list[str]:
        with ThreadPoolExecutor(len(precisions) * len(SEEDS)) as pool:
            runs = [[pool.submit(result, name, p, seed) for seed in SEEDS] for p in precisions]
        losses = [[done.result()[0] for done in seeds] for seeds in runs]
        cells = [f"{statistics.mean(each):.4f} ± {statistics.stdev(each):.4f}" for each in losses]
        skipped = max(done.result()[1] for done in runs[1])
        return [name, *cells, f"{sum(losses[1]) / sum(losses[0]) - 1:+.2%}", str(skipped)]

    header = ["Model", *precisions, "Difference", "Most steps skipped"]
    plan.table(f"Held-out loss after {steps:,} steps, over three seeds", header, map(row, models))


def softmax(plan: Plan) -> None:
    """The vocabulary is filled up with tokens that never occur, so this tells only the speed."""
    work = plan.work
    prepare_english(work)
    tokens = (work / "vocab/vocab.txt").read_text().splitlines()
    tokens += [f"[unused{number}]" for number in range(LARGE_VOCABULARY - len(tokens))]
    (work / "large.txt").write_text("\n".join(tokens) + "\n")
    shards = full_rows(work / "split/train.txt", work / "large.txt", work / "large")
    recipe = {"model_type": "modernbert", "optim": "adamw", "init": "normal"}

    def speed(size: str, samples: int) -> float:
        flags = plan.run(size, 64) | {"max_steps": plan.steps(400), "softmax_samples": samples}
        trained = pretrain(shards, work / "model", overwrite_output_dir=True, **recipe, **flags)
        return float(trained["train_tokens_per_second"])

    def row(size: str) -> list[str]:
        whole, sampled = speed(size, 0), speed(size, 8192)
        return [size, f"{whole:,.0f}", f"{sampled:,.0f}", f"{sampled / whole:.2f}×"]

    title = f"Tokens a second of ModernBERT with a vocabulary of {LARGE_VOCABULARY:,}"
    header = ["Size", "Whole softmax", "8,192 samples", "Gain"]
    plan.table(title, header, map(row, ["mini", "base"]))


def recipes(plan: Plan) -> None:
    seconds = plan.seconds(60)
    shared = plan.run("small", ROWS) | {"max_time": f"{seconds}s"}
    usual = {"init": "normal", "weight_decay": 0.01, "dropout": 0}
    runs: Runs = {
        "ModernBERT": shared | {"model_type": "modernbert"},
        "BERT": shared,
        "BERT, with the usual initialization and weight decay": shared | usual,
    }
    scored(plan, f"The small model after {seconds} s", english(plan), runs, at_once=False)


def muon(plan: Plan) -> None:
    seconds = plan.seconds(120)
    shared = plan.run("base", 2 * ROWS) | {"max_time": f"{seconds}s"}
    runs: Runs = {name: shared | {"optim": name.lower()} for name in ("AdamW", "Muon")}
    scored(plan, f"BERT-base after {seconds} s", english(plan), runs, at_once=False)


def epochs(plan: Plan) -> None:
    work = plan.work
    shards = prepare(work, unpacked("javanese-5mb", work), cased=True)
    shutil.copytree(data_file("tasks/javanese"), work / "tasks", copy_function=shutil.copyfile)
    for folder in [work / "tasks", *(work / "tasks").iterdir()]:
        folder.chmod(0o755)
    shared = plan.run("mini", ROWS) | {"model_type": "modernbert", "eval_strategy": "no"}
    counts = [(0.001 if plan.is_rehearsal else plan.scale) * count for count in (100, 500)]
    runs: Runs = {f"{count:g} epochs": shared | {"num_train_epochs": count} for count in counts}
    scored(plan, "A mini ModernBERT on Javanese", shards, runs, at_once=True)


def long_run(plan: Plan) -> None:
    seconds, interval = plan.seconds(600), 1 if plan.is_rehearsal else 10
    length = {"max_time": f"{seconds}s", "logging_steps": interval}
    model = plan.work / "model"
    prepare_english(plan.work).pretrain(model, **plan.run("base", ROWS), **length)
    losses, norms = logged(model, "loss"), logged(model, "grad_norm")
    rises = [
        loss - statistics.median(losses[max(0, at - RECENT) : at] or [loss])
        for at, loss in enumerate(losses)
    ]

    def rows() -> Iterator[list[str]]:
        for fifth in range(5):
            part = slice(fifth * len(losses) // 5, (fifth + 1) * len(losses) // 5)
            figures = (statistics.mean(losses[part]), max(rises[part]), max(norms[part]))
            yield [f"{interval * part.stop:,}", *(f"{figure:.2f}" for figure in figures)]

    header = ["Up to step", "Mean loss", "Its largest rise", "Largest gradient norm"]
    plan.table(f"BERT-base for {seconds} s", header, rows())


def auto(plan: Plan) -> None:
    shards, seconds = prepare_english(plan.work), plan.seconds(30)
    flags = {"model_size": "auto", "model_type": "modernbert", "max_time": f"{seconds}s"}
    model = plan.work / "model"
    data = {"train_data": shards.train, "eval_data": shards.validation, "output_dir": model}
    done = attempt("burn-bert-mlm train", env=None, quiet=False, **data, **flags, **plan.device())
    if done.returncode:
        raise CommandError(done.stderr)
    planned = next(line for line in done.stderr.splitlines() if line.startswith("size:"))
    trained = logged(model, "tokens")[-1] / 1e6
    plan.report(
        f"\n### auto for {seconds} s\n\n`{planned}`\n\nIt trained on {trained:.1f} million."
    )
