"""The linear baseline beside scikit-learn and a CRF, and multi-label beside `Trainer`."""

import json
import lzma
import random
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from bench.commands import attempt, ours, peer
from bench.corpus import data_file
from bench.harness import GOOGLE_TINY, MINILM, table

GO_EMOTIONS = ("goemotions/train.tsv.xz", "goemotions/dev.tsv.xz")
NO_HEADER = {"text_column": 0, "label_column": 1}
TASKS = {
    "Javanese topic": ("javanese/topic/train.csv.xz", "javanese/topic/validation.csv.xz"),
    "Javanese emotion": ("javanese/emotion/train.csv.xz", "javanese/emotion/validation.csv.xz"),
    "Javanese sentiment": ("javanese/sentiment/train.csv", "javanese/sentiment/validation.csv"),
    "Javanese SIB": ("javanese/sib/train.tsv", "javanese/sib/validation.tsv"),
    "Javanese tags": ("javanese/tags/train.conllu.xz", "javanese/tags/dev.conllu"),
    "Banking77": ("banking77/train.tsv", "banking77/validation.tsv"),
    "GoEmotions": GO_EMOTIONS,
    "WNUT-17": ("wnut17/train.conll", "wnut17/dev.conll"),
}
SAMPLE_ROWS = 2000


def files(names: tuple[str, str]) -> list[Path]:
    return [data_file(f"tasks/{name}") for name in names]


def baseline_row(task: str, work: Path) -> list[str]:
    train, validation = files(TASKS[task])
    flags: dict[str, object] = {"quiet": False, "max_steps": 1, "max_seq_length": 5, "seeds": 1}
    flags |= {"train_file": train, "validation_file": validation, "learning_rate": 1e-3}
    flags |= NO_HEADER if task == "GoEmotions" else {}
    flags |= {"model_name_or_path": GOOGLE_TINY, "output_dir": work / task}
    done = attempt("burn-bert-mlm finetune", env=None, **flags)
    report = json.loads(done.stdout)
    (seconds,) = map(float, re.findall(r"linear baseline: .*, in ([\d.]+) s", done.stderr))
    theirs = peer(
        "linear.tags" if ".conll" in train.name else "linear.texts", train, validation
    ).report
    return [
        f"{task}, {report['metric']}",
        f"{100 * report['linear_baseline']:.1f}",
        f"{100 * theirs['score']:.1f}",
        f"{seconds:.3f}",
        f"{theirs['seconds']:.2f} ({theirs['seconds'] / seconds:.1f}×)",
    ]


def baseline(work: Path) -> None:
    header = ["Task", "Ours", "The peer's", "Our seconds", "The peer's"]
    table("The linear baseline", header, (baseline_row(task, work) for task in TASKS))


def our_row(name: str, train: Path, folder: Path, **flags: object) -> list[str]:
    flags |= {"train_file": train, "validation_file": files(GO_EMOTIONS)[1], **NO_HEADER}
    done = ours("burn-bert-mlm finetune", output_dir=folder, device="cpu", **flags)
    report = done.report
    spread = f" ± {100 * report['deviation']:.1f}" if len(report["runs"]) > 1 else ""
    return [
        f"{name}, at {report['learning_rate']:g}",
        f"{100 * report['mean']:.1f}{spread}",
        f"{100 * report['exported']['validation']['macro_f1']:.1f}",
        f"{100 * report['linear_baseline']:.1f}",
        f"{done.seconds / len(report['runs']):.1f}",
    ]


def our_rows(work: Path) -> Iterator[list[str]]:
    """Our defaults, and one run in f32, whose time compares with `Trainer`'s."""
    train, _ = files(GO_EMOTIONS)
    one_run = {"precision": "f32", "seeds": 1, "learning_rate": 3e-4}
    yield our_row("Ours", train, work / "tiny", model_name_or_path=GOOGLE_TINY)
    yield our_row(
        "Ours, one run in f32", train, work / "f32", model_name_or_path=GOOGLE_TINY, **one_run
    )
    with lzma.open(train, "rt", encoding="utf8") as file:
        lines = random.Random(0).sample(file.readlines(), SAMPLE_ROWS)
    (work / "sample.tsv").write_text("".join(lines), encoding="utf8")
    name = f"Ours, MiniLM on {SAMPLE_ROWS:,} rows"
    yield our_row(name, work / "sample.tsv", work / "minilm", model_name_or_path=MINILM)


def their_rows(work: Path) -> Iterator[list[str]]:
    """`Trainer` with our rates, epochs and first seed."""
    settings = json.loads((work / "tiny/finetune.json").read_text())["settings"]
    for rate in settings["learning_rate"]:
        run = (rate, settings["seed"], settings["num_train_epochs"])
        theirs = peer("downstream.finetune", GOOGLE_TINY, *files(GO_EMOTIONS), *run).report
        scores = [f"{100 * theirs[key]:.1f}" for key in ("score", "macro_f1")]
        yield [f"`Trainer`, at {rate:g}", *scores, "", f"{theirs['seconds']:.1f}"]


def multi_label(work: Path) -> None:
    header = ["Model", "Micro F1", "Macro F1", "The linear baseline's micro F1", "Seconds a run"]
    table("GoEmotions", header, chain(our_rows(work), their_rows(work)))
