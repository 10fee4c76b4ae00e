"""Rounds, medians and tables, and the published models that the benchmarks use."""

import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from bench.commands import Measured, ours, peer

ROUNDS = int(os.environ.get("BERTSMITH_ROUNDS", "3"))
GOOGLE = "google-bert/bert-base-uncased"
GOOGLE_TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODERNBERT = "answerdotai/ModernBERT-base"
# Byte-level BPE and Unigram, where Google's models have WordPiece.
OTHER_TOKENIZERS = ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", MODERNBERT]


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


def local_model(name: str) -> str:
    """A published model's folder in the cache, so that no time goes into asking the Hub."""
    return str(peer("wide.snapshot", name).report)


def timed_into(folder: Path, command: str, source: Path, **flags: object) -> Measured:
    """Removes the output folder first, since a tool skips work that is up to date."""
    shutil.rmtree(folder, ignore_errors=True)
    return ours(command, source, output_dir=folder, **flags)


def table(
    title: str, header: list[str], rows: Iterable[list[str]], write: Callable[[str], None] = print
) -> None:
    """Writes Markdown, a row at a time."""
    write(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        write(f"| {' | '.join(row)} |")
        sys.stdout.flush()
