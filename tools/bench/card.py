"""Usage: just bench-card. What longer runs on an NVIDIA card learn. No speed is taken from them, so
they share the card."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import quality
from bench.commands import BIN
from bench.harness import table
from bench.learning import logged, prepare, train

ON_CARD: dict[str, object] = {"device": "cuda", "precision": "bf16", "threads": 2}
RECIPES: dict[str, dict[str, object]] = {
    "ModernBERT": {"model_type": "modernbert"},
    "BERT": {},
    "BERT, the first release's defaults": {"init": "fast", "weight_decay": 0.01, "dropout": 0},
    "BERT, `--init normal --optim adamw`": {"init": "normal", "optim": "adamw"},
}
TOKENS = 200_000_000
ROWS = 128
RATES = [1e-4, 3e-4]
# A spike is measured against the median of this many earlier lines of the log.
RECENT = 20


def recipe_row(work: Path, shards: tuple[Path, Path], tasks: list[str], name: str) -> list[str]:
    folder = work / f"recipe-{list(RECIPES).index(name)}"
    run = {"per_device_train_batch_size": ROWS, "max_steps": TOKENS // (ROWS * 128)}
    train(folder, shards, model_size="small", save_total_limit=1, **run, **ON_CARD, **RECIPES[name])
    (entry,) = quality.compare(work, work / "tasks", [folder / "model"], **ON_CARD)
    return [name, *quality.cells(entry, tasks)]


def base_rows(work: Path, shards: tuple[Path, Path]) -> list[list[str]]:
    run = {"max_time": "10m", "logging_steps": 10, "save_steps": 10**6}
    train(work, shards, model_size="base", **run, **ON_CARD)
    losses, norms = logged(work, "loss"), logged(work, "grad_norm")
    rises = [
        loss - statistics.median(losses[max(0, at - RECENT) : at] or [loss])
        for at, loss in enumerate(losses)
    ]

    def row(fifth: int) -> list[str]:
        part = slice(fifth * len(losses) // 5, (fifth + 1) * len(losses) // 5)
        figures = (statistics.mean(losses[part]), max(rises[part]), max(norms[part]))
        return [f"{10 * part.stop:,}", *(f"{figure:.2f}" for figure in figures)]

    return [row(fifth) for fifth in range(5)]


def measure(work: Path) -> None:
    shards = prepare(work)
    tasks = quality.write_tasks(work / "tasks", RATES, with_held_out=True)
    with ThreadPoolExecutor(1 + len(RECIPES)) as pool:
        base = pool.submit(base_rows, work / "base", shards)
        rows = pool.map(lambda name: recipe_row(work, shards, tasks, name), RECIPES)
        header = ["Up to step", "Mean loss", "Its largest rise", "Largest gradient norm"]
        table("The base model for ten minutes", header, base.result())
        table("The small model after 200 million tokens", ["Model", *quality.measures(tasks)], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=BIN.parent) as scratch:
        measure(Path(scratch))
