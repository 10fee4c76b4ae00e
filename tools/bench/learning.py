"""What a new model learns from a fixed number of tokens."""

from collections.abc import Iterator
from pathlib import Path

from bench.commands import peer, run
from bench.harness import english, table

STEPS = 2_000_000 // (32 * 128)


def prepare(work: Path) -> tuple[Path, Path]:
    """The 19 MB corpus at eight lines to a document, with its own vocabulary of 8,192."""
    lines = [line for line in english(work).read_text().split("\n") if line.strip()]
    documents = (" ".join(lines[at : at + 8]) + "\n" for at in range(0, len(lines), 8))
    (work / "documents.txt").write_text("".join(documents))
    run("corpus-split", work / "documents.txt", output_dir=work / "split", validation_fraction=0.02)
    run("vocab-train", work / "split/train.txt", output_dir=work / "vocab", vocab_size=8192)
    for part in ("train", "validation"):
        flags = {"tokenizer": work / "vocab", "packing": "concat", "no_gather": True}
        run("shard-writer", work / f"split/{part}.txt", output_dir=work / part, **flags)
    return work / "train", work / "validation"


def recipe(work: Path) -> None:
    train, validation = prepare(work)

    def rows() -> Iterator[list[str]]:
        for flags in ({}, {"optim": "muon"}, {"init": "normal"}):
            report = run(
                "burn-bert-mlm train",
                train_data=train,
                eval_data=validation,
                max_steps=STEPS,
                output_dir=work / "model",
                overwrite_output_dir=True,
                **flags,
            )
            loss = peer("training.held_out_loss", work / "model", validation).report["loss"]
            name = "".join(f"`--{flag} {value}`" for flag, value in flags.items()) or "Defaults"
            yield [
                name,
                f"{loss:.2f}",
                f"{report['unigram_loss']:.2f}",
                f"{report['train_runtime']:.0f}",
            ]

    table(
        "The tiny model after 2 million tokens",
        ["Settings", "Held-out loss", "Unigram loss", "Seconds"],
        rows(),
    )
