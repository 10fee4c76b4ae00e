"""The real text that the benchmarks read, which is not in the repository, and its shards."""

import lzma
import os
from pathlib import Path
from typing import Any, NamedTuple

from bench.commands import pretrain, run, write_shards


class NoDataError(Exception):
    """A file that a benchmark needs is missing."""


def data_file(name: str) -> Path:
    folder = os.environ.get("BERTSMITH_DATA")
    if not folder or not (Path(folder) / name).exists():
        raise NoDataError(f"it needs $BERTSMITH_DATA/{name}; see docs/benchmarks.md")
    return Path(folder) / name


def unpacked(name: str, work: Path) -> Path:
    path = work / f"{name}.txt"
    if not path.exists():
        with lzma.open(data_file(f"corpora/{name}.txt.xz")) as packed, path.open("wb") as file:
            file.writelines(packed)
    return path


def english(work: Path) -> Path:
    return unpacked("english-19mb", work)


def english_documents(work: Path, lines_in_each: int, separator: str) -> list[str]:
    lines = [line for line in english(work).read_text().split("\n") if line.strip()]
    starts = range(0, len(lines), lines_in_each)
    return [separator.join(lines[at : at + lines_in_each]) for at in starts]


class Shards(NamedTuple):
    train: Path
    validation: Path

    def pretrain(self, folder: Path, **flags: object) -> Any:
        """Trains a new model into `folder`, in f32 unless the flags say otherwise."""
        defaults = {"eval_data": self.validation, "precision": "f32", "overwrite_output_dir": True}
        return pretrain(self.train, folder, **defaults | flags)


def full_rows(text: Path, tokenizer: Path | str, folder: Path, **flags: object) -> Path:
    """Shards without padding, and with a label under every token so that the peers read them."""
    return write_shards(text, tokenizer, folder, packing="concat", no_gather=True, **flags)


def prepare(work: Path, text: Path, cased: bool = False) -> Shards:
    """Holds out 2% of the text, and tokenizes both sides with a new vocabulary of 8,192."""
    split, vocab = work / "split", work / "vocab"
    run("corpus-split", text, output_dir=split, validation_fraction=0.02)
    run("vocab-train", split / "train.txt", output_dir=vocab, vocab_size=8192, cased=cased)
    sides = (full_rows(split / f"{side}.txt", vocab, work / side) for side in Shards._fields)
    return Shards(*sides)


def prepare_english(work: Path) -> Shards:
    (work / "documents.txt").write_text("\n".join(english_documents(work, 8, " ")) + "\n")
    return prepare(work, work / "documents.txt")
