"""Finetuning and minimal pairs, beside Transformers."""

import json
import lzma
import statistics
from pathlib import Path

from bench.commands import ours, peer
from bench.corpus import data_file
from bench.harness import GOOGLE, GOOGLE_TINY, alternate, table

TASKS = {
    "Banking77": ("banking77/train.tsv", "banking77/validation.tsv"),
    "UD English": ("ud-en-ewt/train.conllu.xz", "ud-en-ewt/dev.conllu.xz"),
    "WNUT-17": ("wnut17/train.conll", "wnut17/dev.conll"),
}
PAIRS = 300


def spread(scores: list[float], rate: float) -> str:
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    return f"{100 * mean:.1f} ± {100 * deviation:.1f} at {rate:g}"


def finetune_row(task: str, train: Path, validation: Path, folder: Path) -> list[str]:
    """`Trainer` gets our rates, seeds and epochs. Its first seed chooses its rate."""
    done = ours(
        "burn-bert-mlm finetune",
        model_name_or_path=GOOGLE_TINY,
        train_file=train,
        validation_file=validation,
        output_dir=folder,
        device="cpu",
        precision="f32",
    )
    settings = json.loads((folder / "finetune.json").read_text())["settings"]
    first, *other_seeds = range(settings["seed"], settings["seed"] + settings["seeds"])

    def theirs(rate: float, seed: int) -> dict[str, float]:
        job = (GOOGLE_TINY, train, validation, rate, seed, settings["num_train_epochs"])
        return dict(peer("downstream.finetune", *job).report)

    by_rate = {rate: theirs(rate, first) for rate in settings["learning_rate"]}
    their_rate = max(by_rate, key=lambda rate: by_rate[rate]["score"])
    their_runs = [by_rate[their_rate], *(theirs(their_rate, seed) for seed in other_seeds)]
    their_seconds = statistics.mean(run["seconds"] for run in their_runs)
    rate, runs = done.report["learning_rate"], done.report["runs"]
    seconds = done.seconds / len(runs)
    return [
        f"{task}, {done.report['metric']}",
        spread([run["score"] for run in runs if run["learning_rate"] == rate], rate),
        spread([run["score"] for run in their_runs], their_rate),
        f"{seconds:.1f}",
        f"{their_seconds:.1f} ({their_seconds / seconds:.2f}×)",
    ]


def finetune(work: Path) -> None:
    rows = (
        finetune_row(task, data_file(f"tasks/{train}"), data_file(f"tasks/{held_out}"), work / task)
        for task, (train, held_out) in TASKS.items()
    )
    header = ["Task", "Ours", "`Trainer`", "Our seconds a run", "`Trainer`'s"]
    table("Google's tiny BERT over three seeds, at the best of three rates", header, rows)


def pairs(work: Path) -> None:
    with lzma.open(data_file("tasks/blimp.jsonl.xz"), "rt") as file:
        lines = file.readlines()
    path = work / "pairs.jsonl"
    path.write_text("".join(lines[at * len(lines) // PAIRS] for at in range(PAIRS)))
    flags = {"model_name_or_path": GOOGLE, "pairs": path, "device": "cpu"}
    scored, theirs = alternate(
        {
            "ours": lambda: ours("burn-bert-mlm score", **flags),
            "theirs": lambda: peer("downstream.score_pairs", GOOGLE, path),
        }
    ).values()
    report = scored.rounds[0].report
    scores = [pair[side] for pair in report["scores"] for side in ("good", "bad")]
    both = zip(scores, theirs.rounds[0].report["scores"], strict=True)
    row = [
        f"{100 * report['accuracy']:.1f}",
        f"{max(abs(a - b) for a, b in both):.1e}",
        f"{scored.seconds:.1f}",
        f"{theirs['seconds']:.1f} ({theirs['seconds'] / scored.seconds:.2f}×)",
    ]
    header = ["Accuracy", "Largest difference", "Our seconds", "PyTorch's"]
    table(f"{PAIRS} pairs of BLiMP, with bert-base-uncased", header, [row])
