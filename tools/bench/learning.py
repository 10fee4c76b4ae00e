"""What a new model learns from a fixed number of tokens."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.commands import peer, run
from bench.harness import english, table


def prepare(work: Path, packing: str = "concat") -> tuple[Path, Path]:
    """The 19 MB corpus at eight lines to a document, with its own vocabulary of 8,192."""
    lines = [line for line in english(work).read_text().split("\n") if line.strip()]
    documents = (" ".join(lines[at : at + 8]) + "\n" for at in range(0, len(lines), 8))
    (work / "documents.txt").write_text("".join(documents))
    run("corpus-split", work / "documents.txt", output_dir=work / "split", validation_fraction=0.02)
    run("vocab-train", work / "split/train.txt", output_dir=work / "vocab", vocab_size=8192)
    for part in ("train", "validation"):
        flags = {"tokenizer": work / "vocab", "packing": packing, "no_gather": True}
        run("shard-writer", work / f"split/{part}.txt", output_dir=work / packing / part, **flags)
    return work / packing / "train", work / packing / "validation"


def steps_for(tokens: int) -> int:
    """At the default batch, on `prepare`'s rows."""
    return tokens // (32 * 128)


def train(work: Path, shards: tuple[Path, Path], **flags: object) -> Any:
    """Trains into `work / "model"`."""
    return run(
        "burn-bert-mlm train",
        train_data=shards[0],
        eval_data=shards[1],
        output_dir=work / "model",
        overwrite_output_dir=True,
        **{"precision": "f32"} | flags,
    )


def logged(work: Path, column: str) -> list[float]:
    with (work / "model/metrics.csv").open() as file:
        return [float(row[column]) for row in csv.DictReader(file) if row[column]]


def recipe(work: Path) -> None:
    shards = prepare(work)

    def rows() -> Iterator[list[str]]:
        for flags in ({}, {"optim": "adamw"}, {"init": "normal"}):
            report = train(work, shards, max_steps=steps_for(2_000_000), **flags)
            loss = peer("training.held_out_loss", work / "model", shards[1]).report["loss"]
            name = "".join(f"`--{flag} {value}`" for flag, value in flags.items()) or "Defaults"
            yield [name, f"{loss:.2f}", f"{report['unigram_loss']:.2f}"]

    header = ["Settings", "Held-out loss", "Unigram loss"]
    table("The tiny model after 2 million tokens", header, rows())


def precision(work: Path) -> None:
    shards = prepare(work)

    def loss(seed: int, precision: str) -> float:
        train(work, shards, max_steps=steps_for(2_000_000), seed=seed, precision=precision)
        return float(peer("training.held_out_loss", work / "model", shards[1]).report["loss"])

    def rows() -> Iterator[list[str]]:
        for seed in range(3):
            full, mixed = loss(seed, "f32"), loss(seed, "bf16")
            yield [str(seed), f"{full:.4f}", f"{mixed:.4f}", f"{mixed / full - 1:+.2%}"]

    table("Held-out loss after 2 million tokens", ["Seed", "f32", "bf16", "Difference"], rows())


def sizes(work: Path) -> None:
    def rows() -> Iterator[list[str]]:
        packings = {packing: prepare(work, packing) for packing in ("concat", "documents")}
        for size, steps in [("tiny", 120), ("mini", 80), ("small", 60)]:
            for packing, shards in packings.items():
                own, normal = (
                    train(work, shards, model_size=size, max_steps=steps, init=init)
                    for init in ("transfer", "normal")
                )
                losses = own["eval_loss"], normal["eval_loss"], own["unigram_loss"]
                yield [size, packing, str(steps), *(f"{loss:.2f}" for loss in losses)]

    header = ["Size", "Packing", "Steps", "Defaults", "`--init normal`", "Unigram"]
    table("Held-out loss at equal tokens", header, rows())


def stability(work: Path) -> None:
    flags = {"model_size": "base", "per_device_train_batch_size": 4, "logging_steps": 1}
    train_data, _ = prepare(work)
    output = {"output_dir": work / "model", "overwrite_output_dir": True}
    run("burn-bert-mlm train", train_data=train_data, max_steps=200, **output, **flags)
    losses, baselines, norms = (
        logged(work, name) for name in ("loss", "unigram_loss", "grad_norm")
    )

    def row(part: slice) -> list[str]:
        means = (f"{sum(values[part]) / 40:.2f}" for values in (losses, baselines))
        return [f"{part.start + 1}–{part.stop}", *means, f"{max(norms[part]):.1f}"]

    table(
        "The base model's first steps",
        ["Steps", "Training loss", "Unigram loss", "Largest gradient norm"],
        (row(slice(start, start + 40)) for start in range(0, 200, 40)),
    )
