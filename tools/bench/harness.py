"""Rounds, medians, tables and the corpus that the benchmarks share."""

import lzma
import os
import statistics
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from bench.commands import Measured

ROUNDS = int(os.environ.get("BERTSMITH_ROUNDS", "3"))
GOOGLE = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
XLM_R = "FacebookAI/xlm-roberta-base"
MODERNBERT = "answerdotai/ModernBERT-base"


class NoDataError(Exception):
    """A corpus that is not in the repository is missing."""


class Results:
    """One contender's rounds."""

    def __init__(self) -> None:
        self.rounds: list[Measured] = []

    def __getitem__(self, key: str) -> float:
        return float(statistics.median(done.report[key] for done in self.rounds))

    @property
    def seconds(self) -> float:
        return statistics.median(done.seconds for done in self.rounds)

    @property
    def peak_mb(self) -> float:
        return max(done.peak_mb for done in self.rounds)


def alternate(contenders: Mapping[str, Callable[[], Measured]]) -> dict[str, Results]:
    """Takes turns, so that a busy minute on the machine hits everyone alike."""
    results = {name: Results() for name in contenders}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            results[name].rounds.append(contender())
    return results


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    """Prints Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def data_file(name: str) -> Path:
    folder = os.environ.get("BERTSMITH_DATA")
    if not folder or not (Path(folder) / name).exists():
        raise NoDataError(f"it needs $BERTSMITH_DATA/{name}; see docs/benchmarks.md")
    return Path(folder) / name


def english(work: Path) -> Path:
    """The 19 MB corpus, unpacked."""
    path = work / "english.txt"
    if not path.exists():
        with lzma.open(data_file("corpora/english-19mb.txt.xz")) as packed, path.open("wb") as file:
            file.writelines(packed)
    return path
