"""Checks a device against the CPU, and measures it beside Transformers in bf16."""

import argparse
import itertools
import json
import math
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from bench.commands import BIN, ROOT, CommandError, argv, peer_argv, run
from bench.gpu.runs import Ended, watch

CORPUS = ROOT / "fixtures/corpus.txt"
# The decoder's cost follows from the vocabulary. Tiny is only for trying the script.
VOCABULARY = {"tiny": 1024, "base": 30522}
SHAPES = {"tiny": (128, 2, 2), "mini": (256, 4, 4), "base": (768, 12, 12)}
LENGTHS = (128, 512)
# The loss is logged after each interval of steps. The first two, with the start, are not timed.
INTERVALS = 7
OURS, EAGER, COMPILED = "Ours", "Transformers, eager", "Transformers, compiled"


@dataclass(frozen=True)
class Job:
    model: str
    length: int

    def shape(self) -> dict[str, int]:
        hidden, layers, heads = SHAPES[self.model]
        return {
            "hidden_size": hidden,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "intermediate_size": 4 * hidden,
        }


@dataclass
class Check:
    work: Path
    options: argparse.Namespace
    deadline: float
    has_failed: bool = False
    our_speeds: dict[Job, float] = field(default_factory=dict)

    def report(self, text: str) -> None:
        """Prints a result, and saves it at once."""
        print(text, flush=True)
        with (self.options.output_dir / "results.md").open("a") as file:
            print(text, file=file)

    def start_table(self, title: str, *header: str) -> None:
        self.report(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")

    def row(self, *cells: str) -> None:
        self.report(f"| {' | '.join(cells)} |")

    def check_device(self, name: str, precision: str, rows: int, length: int) -> None:
        flags = {
            "device": self.options.device,
            "precision": precision,
            "model-size": self.options.model_size,
            "per-device-train-batch-size": rows,
            "max-seq-length": length,
        }
        command = [str(BIN / "burn-bert-mlm"), "check-device"]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        ended = watch(command, self.options.output_dir / f"{name}.log", self.deadline)
        self.has_failed |= ended.status != 0
        text = "out of time" if ended.status is None else ended.output.strip()
        self.report(f"\n### {name}\n\n```text\n{text}\n```")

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
            run("shard-writer", text, tokenizer=vocabulary, output_dir=shards, **layout)
            rows = run("hdf5-loader dump", shards, num_samples=4 * (self.options.tokens // length))
            shards.with_suffix(".json").write_text(json.dumps(rows))

    def train(self, name: str, command: list[str], lines: int) -> Ended | None:
        """None, after saying why, unless it logs that many losses into the folder `name`."""
        log = self.work / name / "metrics.csv"
        ended = watch(command, self.options.output_dir / f"{name}.log", self.deadline, log, lines)
        # After a warning we have measured something else, such as a slower form of the backend.
        has_warned = command[0].endswith("burn-bert-mlm") and "warning:" in ended.output
        cause = ended.failure(lines) or (ended.output if has_warned else None)
        if cause is None:
            return ended
        self.has_failed = True
        print(f"{name} failed: {cause}", file=sys.stderr)
        return None

    def ours(self, name: str, lines: int, interval: int, **flags: object) -> Ended | None:
        flags |= {"max_steps": (lines + 1) * interval, "logging_steps": interval, "dropout": 0.1}
        command = argv("burn-bert-mlm train", output_dir=self.work / name, **flags)
        return self.train(name, command, lines)

    def ten_steps(self, device: str, precision: str, name: str) -> list[float]:
        """The tiny model on packed rows."""
        flags = {"train_data": self.work / "packed", "per_device_train_batch_size": 8}
        ended = self.ours(name, 10, 1, device=device, precision=precision, optim="adamw", **flags)
        return [line.loss for line in ended.log[:10]] if ended else [math.nan] * 10

    def parity(self) -> None:
        title = f"Ten steps on {self.options.device} against the CPU in f32"
        self.start_table(title, "Precision", "Largest difference in loss", "Limit", "Verdict")
        reference = self.ten_steps("cpu", "f32", "reference")
        for precision, limit in [("f32", 1e-3), ("bf16", 0.01 * min(reference))]:
            losses = self.ten_steps(self.options.device, precision, f"ten-steps-{precision}")
            gap = max(abs(a - b) for a, b in zip(losses, reference, strict=True))
            self.has_failed |= not gap < limit
            self.row(precision, f"{gap:.1e}", f"{limit:.1e}", "passed" if gap < limit else "failed")

    def speed(self, trainer: str, job: Job) -> None:
        name = f"{trainer.split()[-1].lower()}-{job.model}-{job.length}"
        rows, device = self.options.tokens // job.length, self.options.device
        # A short step needs more of them for the clock outside to tell.
        interval = self.options.steps * (4 if job.model == "mini" else 1)
        if trainer == OURS:
            ended = self.ours(
                name,
                INTERVALS,
                interval,
                train_data=self.work / str(job.length),
                device=device,
                precision="bf16",
                masking="stored",
                init="normal",
                optim="adamw",
                learning_rate=1e-4,
                per_device_train_batch_size=rows,
                save_steps=10**6,
                **job.shape(),
            )
        else:
            (self.work / name).mkdir()
            shape = job.shape() | {"vocab_size": VOCABULARY[self.options.model_size]}
            data, log = self.work / f"{job.length}.json", self.work / name / "metrics.csv"
            task = (shape, data, rows, device, trainer == COMPILED, INTERVALS * interval, interval)
            ended = self.train(name, peer_argv("gpu.train", *task, log), INTERVALS)
        cells = [trainer, job.model, f"{rows} × {job.length}"]
        if not ended:
            self.row(*cells, "failed", "", "", "")
            return
        pairs = itertools.pairwise(ended.log[1:INTERVALS])
        speed = statistics.median((b.tokens - a.tokens) / (b.seconds - a.seconds) for a, b in pairs)
        if trainer == OURS:
            self.our_speeds[job] = speed
        ours = self.our_speeds.get(job) if trainer != OURS else None
        ratio = f"{ours / speed:.2f}×" if ours else ""
        first, last = ended.log[0], ended.log[INTERVALS - 1]
        self.row(*cells, f"{speed:,.0f}", ratio, f"{first.seconds:.0f}", f"{last.loss:.2f}")

    def speeds(self) -> None:
        """The slowest to start go last, so that a lack of time costs the least."""
        header = ["Tokens a second", "Ours against it", "Seconds to the first log", "Last loss"]
        title = f"Training on {self.options.device} in bf16"
        self.start_table(title, "Trainer", "Model", "Batch", *header)
        main = [Job(self.options.model_size, length) for length in LENGTHS]
        jobs = main + [Job("mini", LENGTHS[0])] * (self.options.model_size == "base")
        peers = [] if self.options.no_peers else [(EAGER, jobs), (COMPILED, main)]
        for trainer, own_jobs in [(OURS, jobs), *peers]:
            for job in own_jobs:
                self.speed(trainer, job)


def main() -> int:
    parser = argparse.ArgumentParser("check-gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model-size", choices=list(VOCABULARY), default="base")
    parser.add_argument("--tokens", type=int, default=8192, help="in a step; by default 8192")
    parser.add_argument("--steps", type=int, default=20, help="in a timed interval; by default 20")
    parser.add_argument("--minutes", type=float, default=5.8, help="give up after this long")
    parser.add_argument("--no-peers", action="store_true", help="leave out Transformers")
    parser.add_argument("--output-dir", type=Path, default="gpu-results", help="for the results")
    options = parser.parse_args()
    if options.tokens < max(LENGTHS) or options.steps < 1:
        parser.error("--tokens must be at least 512, and --steps at least 1")
    options.output_dir.mkdir(parents=True, exist_ok=True)
    # An exit stops the running child, which would otherwise hold the card's memory.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as work:
        check = Check(Path(work), options, time.monotonic() + 60 * options.minutes)
        check.report(f"\n## check-gpu at {time.strftime('%F %T')}")
        for length in LENGTHS:
            check.check_device(f"check-device-{length}", "bf16", options.tokens // length, length)
        check.check_device("check-device-f32", "f32", 0, LENGTHS[0])
        check.prepare()
        check.parity()
        check.speeds()
    return int(check.has_failed)


try:
    sys.exit(main())
except CommandError as error:
    sys.exit(f"check-gpu: {error}")
