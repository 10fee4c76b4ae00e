"""Checks a device against the CPU, and measures it beside Transformers in bf16."""

import argparse
import itertools
import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench.commands import ROOT, CommandError, peer_argv, run
from bench.gpu.runs import Run, killing_all_at_the_end, train
from bench.harness import table

CORPUS = ROOT / "fixtures/corpus.txt"
# The decoder's cost follows from the vocabulary. Tiny is only for trying the script.
VOCABULARY = {"tiny": 1024, "base": 30522}
SHAPES = {"tiny": (128, 2, 2), "base": (768, 12, 12)}
LENGTHS = (128, 512)
# The loss is logged after each interval of steps. The first two, with the start, are not timed.
INTERVALS = 7


@dataclass
class Check:
    work: Path
    options: argparse.Namespace
    deadline: float
    has_failed: bool = False
    tuning: dict[int, Run] = field(default_factory=dict)
    """By row length. Tuning takes minutes, so these start first and are timed last."""

    def prepare(self) -> None:
        size = VOCABULARY[self.options.model_size]
        run("vocab-train", CORPUS, output_dir=self.work / "learned", vocab_size=size)
        tokens = (self.work / "learned/vocab.txt").read_text().splitlines()
        tokens += [f"[unused{number}]" for number in range(size - len(tokens))]
        vocabulary, text = self.work / "vocab.txt", self.work / "long.txt"
        vocabulary.write_text("\n".join(tokens) + "\n")
        text.write_text(CORPUS.read_text().replace("\n", " ") * (1 + self.options.tokens // 4096))
        run(
            "shard-writer", CORPUS, tokenizer=self.work / "learned", output_dir=self.work / "packed"
        )
        for length in LENGTHS:
            shards = self.work / str(length)
            layout = {"packing": "concat", "no_gather": True, "max_seq_length": length}
            run("shard-writer", text, tokenizer=vocabulary, output_dir=shards, **layout)
            rows = run("hdf5-loader dump", shards, num_samples=4 * (self.options.tokens // length))
            shards.with_suffix(".json").write_text(json.dumps(rows))

    def finishes(self, what: str, started: Run) -> bool:
        if cause := started.finish(self.deadline, self.tuning.values()):
            self.has_failed = True
            print(f"{what} failed: {cause}", file=sys.stderr)
        return not cause

    def ten_steps(self, name: str, **flags: object) -> Run:
        """The tiny model on packed rows."""
        steps = {"max_steps": 10, "logging_steps": 1, "per_device_train_batch_size": 8}
        return train(self.work / name, True, train_data=self.work / "packed", **steps, **flags)

    def parity(self, runs: dict[str, Run]) -> Iterator[list[str]]:
        reference = self.ten_steps("reference", device="cpu", threads=1)
        if not self.finishes("the CPU", reference):
            return
        for precision, limit in [("f32", 1e-3), ("bf16", 0.01 * min(reference.losses))]:
            gap = math.inf
            if self.finishes(precision, runs[precision]):
                pairs = zip(runs[precision].losses, reference.losses, strict=True)
                gap = max(abs(a - b) for a, b in pairs)
            self.has_failed |= gap >= limit
            yield [precision, f"{gap:.1e}", f"{limit:.1e}", "passed" if gap < limit else "failed"]

    def shape(self) -> dict[str, int]:
        hidden, layers, heads = SHAPES[self.options.model_size]
        return {
            "hidden_size": hidden,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "intermediate_size": 4 * hidden,
        }

    def ours(self, is_tuned: bool, length: int) -> Run:
        return train(
            self.work / f"ours-{length}-{is_tuned}",
            is_tuned,
            train_data=self.work / str(length),
            device=self.options.device,
            precision="bf16",
            masking="stored",
            init="normal",
            learning_rate=1e-4,
            per_device_train_batch_size=self.options.tokens // length,
            max_steps=INTERVALS * self.options.steps,
            logging_steps=self.options.steps,
            **self.shape(),
        )

    def theirs(self, compiled: bool, length: int) -> Run:
        log, steps = self.work / f"peer-{length}-{compiled}/metrics.csv", self.options.steps
        log.parent.mkdir()
        data = (self.work / f"{length}.json", self.options.tokens // length)
        shape = self.shape() | {"vocab_size": VOCABULARY[self.options.model_size]}
        job = (shape, *data, self.options.device, compiled, INTERVALS * steps, steps, log)
        return Run(peer_argv("gpu.train", *job), log, {})

    def speeds(self) -> Iterator[list[str]]:
        contenders: dict[str, Callable[[int], Run]] = {
            "Transformers, eager": partial(self.theirs, False),
            "Transformers, compiled": partial(self.theirs, True),
            "Ours, untuned": partial(self.ours, False),
            "Ours": self.tuning.__getitem__,
        }
        speeds: dict[tuple[str, int], float] = {}
        for name, length in itertools.product(contenders, LENGTHS):
            rows, logged = self.options.tokens // length, contenders[name](length)
            if not self.finishes(name, logged):
                yield [name, f"{rows} × {length}", "failed", "", "", ""]
                continue
            seconds = statistics.median(b - a for a, b in itertools.pairwise(logged.seconds[1:]))
            speed = self.options.steps * rows * length / seconds
            peers = [speeds.get((peer, length)) for peer in list(contenders)[:2]]
            ratios = [f"{speed / peer:.2f}×" if peer else "" for peer in peers]
            speeds[name, length] = speed
            yield [name, f"{rows} × {length}", f"{speed:,.0f}", *ratios, f"{logged.losses[-1]:.2f}"]


def main() -> int:
    parser = argparse.ArgumentParser("check-gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model-size", choices=list(SHAPES), default="base")
    parser.add_argument("--tokens", type=int, default=8192, help="in a step; by default 8192")
    parser.add_argument("--steps", type=int, default=20, help="in a timed interval; by default 20")
    parser.add_argument("--minutes", type=float, default=9.5, help="give up after this long")
    options = parser.parse_args()
    if options.tokens < max(LENGTHS) or options.steps < 1:
        parser.error("--tokens must be at least 512, and --steps at least 1")
    with tempfile.TemporaryDirectory() as work, killing_all_at_the_end():
        check = Check(Path(work), options, time.monotonic() + 60 * options.minutes)
        check.prepare()
        check.tuning = {length: check.ours(True, length) for length in LENGTHS}
        precisions = ("f32", "bf16")
        runs = {p: check.ten_steps(p, device=options.device, precision=p) for p in precisions}
        table(
            f"Ten steps on {options.device} against the CPU in f32",
            ["Precision", "Largest difference in loss", "Limit", "Verdict"],
            check.parity(runs),
        )
        table(
            f"Training the {options.model_size} model on {options.device} in bf16",
            [
                "Trainer",
                "Batch",
                "Tokens a second",
                "Against eager",
                "Against compiled",
                "Last loss",
            ],
            check.speeds(),
        )
    return int(check.has_failed)


try:
    sys.exit(main())
except CommandError as error:
    sys.exit(f"check-gpu: {error}")
