"""What all parts of the check share: the data, the deadline and the results."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.commands import ROOT, argv, run
from bench.gpu.runs import Ended, Running

CORPUS = ROOT / "fixtures/corpus.txt"
# The decoder's cost follows from the vocabulary. Tiny is only for trying the script.
VOCABULARY = {"tiny": 1024, "base": 30522}
LENGTHS = (128, 512)


@dataclass
class Check:
    work: Path
    options: argparse.Namespace
    deadline: float
    halves: list[str]
    """The device's half precisions, the best first."""
    has_failed: bool = False

    def report(self, text: str) -> None:
        """Prints a result, and saves it at once."""
        print(text, flush=True)
        with (self.options.output_dir / "results.md").open("a") as file:
            print(text, file=file)

    def start_table(self, title: str, *header: str) -> None:
        self.report(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")

    def row(self, *cells: str) -> None:
        self.report(f"| {' | '.join(cells)} |")

    def prepare(self) -> None:
        size = VOCABULARY[self.options.model_size]
        run("vocab-train", CORPUS, output_dir=self.work / "learned", vocab_size=size)
        tokens = (self.work / "learned/vocab.txt").read_text().splitlines()
        tokens += [f"[unused{number}]" for number in range(size - len(tokens))]
        vocabulary, text = self.work / "vocab.txt", self.work / "long.txt"
        vocabulary.write_text("\n".join(tokens) + "\n")
        text.write_text(CORPUS.read_text().replace("\n", " ") * (1 + self.options.tokens // 512))
        run(
            "shard-writer", CORPUS, tokenizer=self.work / "learned", output_dir=self.work / "packed"
        )
        for length in LENGTHS:
            shards = self.work / str(length)
            layout = {"packing": "concat", "no_gather": True, "max_seq_length": length}
            written = run("shard-writer", text, tokenizer=vocabulary, output_dir=shards, **layout)
            rows = run(
                "hdf5-loader dump", shards, num_samples=written["post-process"]["n_examples"]
            )
            columns = {name: [row[name] for row in rows] for name in ("input_ids", "labels")}
            shards.with_suffix(".json").write_text(json.dumps(columns))

    def start(self, name: str, command: list[str]) -> Running:
        return Running(command, self.options.output_dir / f"{name}.log", self.deadline)

    def log_of(self, name: str) -> Path:
        return self.work / name / "metrics.csv"

    def passes(self, name: str, cause: str | None) -> bool:
        if cause is not None:
            self.has_failed = True
            print(f"{name} failed: {cause}", file=sys.stderr)
        return cause is None

    def train(self, name: str, lines: int, interval: int, **flags: object) -> Ended | None:
        """Runs our trainer. None, after saying why, unless it logs that many losses."""
        flags |= {"max_steps": (lines + 1) * interval, "logging_steps": interval}
        command = argv("burn-bert-mlm train", output_dir=self.work / name, **flags)
        with self.start(name, command) as running:
            ended = running.watch(self.log_of(name), lines)
        # After a fallback we have measured a slower form of the backend.
        fallback = ended.output if "falling back" in ended.output else None
        return ended if self.passes(name, ended.failure(lines) or fallback) else None
