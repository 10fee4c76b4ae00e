"""What the recipe `auto` makes of a small language, beside the linear baseline."""

import json
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

from bench.commands import BIN, measure, peer, run
from bench.corpus import data_file
from bench.harness import table
from bench.labels import TASKS, files
from bench.search import MULTILINGUAL

JAVANESE = {name.split()[1]: names for name, names in TASKS.items() if "Javanese" in name}
# No default is chosen by this task, so trials do not show it.
HELD_OUT_TASK = "SIB"
RUNS = ["hours=0.5", f"hours=0.5 teacher={MULTILINGUAL}"]


def pretrain(out: Path, settings: str) -> Path:
    corpus = data_file("corpora/javanese-5mb.txt.xz")
    line = ["recipe=auto", f"corpus={corpus}", f"out={out}", *settings.split(), "prep", "train"]
    measure([str(BIN / "bertsmith"), *line], prints_json=False)
    return out / "model"


def javanese(work: Path) -> None:
    """`BERTSMITH_TRIALS` gives other settings, as for `quality`."""
    trials = os.environ.get("BERTSMITH_TRIALS")
    names = [name for name in JAVANESE if not (trials and name == HELD_OUT_TASK)]

    def cells(scores: list[float]) -> list[str]:
        return [f"{100 * score:.1f}" for score in [*scores, statistics.mean(scores)]]

    def rows() -> Iterator[list[str]]:
        for index, settings in enumerate(trials.split(";") if trials else RUNS):
            model = pretrain(work / str(index), settings)
            reports = [
                run(
                    "burn-bert-mlm finetune",
                    model_name_or_path=model,
                    train_file=train,
                    validation_file=validation,
                    output_dir=work / "finetuned",
                    overwrite_output_dir=True,
                )
                for train, validation in (files(JAVANESE[name]) for name in names)
            ]
            if index == 0:
                yield ["Linear baseline", *cells([done["linear_baseline"] for done in reports])]
            yield [f"`{settings.strip()}`", *cells([done["mean"] for done in reports])]

    table("Javanese", ["Model", *names, "Mean"], rows())


def long_rows(work: Path) -> None:
    """Each model trains for the same time, and is scored on the same tokens at both places."""
    runs = {
        "Rows of 512, cut at first": "",
        "Rows of 128": "max-seq-length=128 first-seq-length=off",
    }

    def row(name: str, settings: str) -> list[str]:
        model = pretrain(work / name, f"max-time=2m model-size=mini {settings}")
        tokens = json.loads((model / "trainer_state.json").read_text())["counts"]["tokens"]
        early, late = peer("positions.losses", model, work / name / "split/validation.txt").report
        return [name, f"{tokens:,}", f"{early:.3f}", f"{late:.3f} ({late / early - 1:+.1%})"]

    header = ["Training", "Tokens", "Loss at positions 0 to 128", "At 384 to 512"]
    table("Long rows", header, (row(*each) for each in runs.items()))
