"""Checks a device against the CPU, and measures it beside Transformers in bf16."""

import argparse
import csv
import itertools
import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.commands import ROOT, CommandError, argv, peer_argv, run
from bench.harness import table

CORPUS = ROOT / "fixtures/corpus.txt"
VOCABULARY = 30522
SHAPES = {"tiny": (128, 2, 2), "base": (768, 12, 12)}
# The loss is logged after each interval of steps. The first one pays for compiling and tuning.
INTERVALS = 6


def cuda_environment() -> dict[str, str]:
    """Points our tools at the toolkit's headers, and at its NVRTC or else PyTorch's."""
    nvcc = shutil.which("nvcc")
    beside_nvcc = Path(nvcc).resolve().parents[1] if nvcc else Path("/usr/local/cuda")
    toolkit = Path(os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or beside_nvcc)
    target = next(toolkit.glob(f"targets/{os.uname().machine}-linux"), toolkit)
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib")
    folders = [target / "lib64", target / "lib", *wheels, os.environ.get("LD_LIBRARY_PATH")]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    return {"CUDA_PATH": str(target), "LD_LIBRARY_PATH": path}


def losses(log: Path) -> list[float]:
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [float(row["loss"]) for row in csv.DictReader(lines) if row["loss"]]


@dataclass
class Check:
    work: Path
    device: str
    deadline: float
    has_failed: bool = False

    def watch(
        self, command: list[str], log: Path, environment: dict[str, str] | None = None
    ) -> list[float]:
        """Runs a command to its end, and returns when each loss appeared in `log`."""
        times: list[float] = []
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                command,
                stdout=output,
                stderr=output,
                env=os.environ | (environment or {}),
                start_new_session=True,
            )
            try:
                while time.monotonic() < self.deadline:
                    status = process.poll()
                    times += [time.monotonic()] * (len(losses(log)) - len(times))
                    if status == 0:
                        return times
                    if status is not None:
                        output.seek(0)
                        raise CommandError(output.read()[-2000:])
                    time.sleep(0.002)
                raise CommandError("out of time; raise --minutes")
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def train(self, name: str, **flags: object) -> tuple[list[float], list[float]]:
        """Our logged losses, and their times."""
        log = self.work / name / "metrics.csv"
        command = argv("burn-bert-mlm train", output_dir=log.parent, dropout=0.1, **flags)
        times = self.watch(command, log, cuda_environment())
        return losses(log), times

    def failed(self, what: str, error: CommandError) -> str:
        self.has_failed = True
        print(f"{what} failed: {error}", file=sys.stderr)
        return "failed"

    def parity(self) -> Iterator[list[str]]:
        shards = self.work / "packed"
        run("shard-writer", CORPUS, tokenizer=self.work / "vocab", output_dir=shards)
        flags = {"train_data": shards, "max_steps": 10, "logging_steps": 1, "optim": "adamw"}
        expected, _ = self.train("reference", device="cpu", threads=1, **flags)
        for precision, limit in [("f32", 1e-3), ("bf16", 0.01 * min(expected))]:
            try:
                found, _ = self.train(precision, device=self.device, precision=precision, **flags)
            except CommandError as error:
                yield [precision, "", f"{limit:.1e}", self.failed(precision, error)]
                continue
            gaps = [abs(a - b) for a, b in zip(found, expected, strict=True)]
            agrees = all(gap < limit for gap in gaps)
            self.has_failed |= not agrees
            yield [precision, f"{max(gaps):.1e}", f"{limit:.1e}", "passed" if agrees else "failed"]

    def speeds(self, size: str, tokens: int, interval: int, length: int) -> Iterator[list[str]]:
        rows, shards, text = tokens // length, self.work / f"rows-{length}", self.work / "long.txt"
        text.write_text(CORPUS.read_text().replace("\n", " ") * (1 + tokens // 4096))
        layout = {"packing": "concat", "no_gather": True, "max_seq_length": length}
        run("shard-writer", text, tokenizer=self.work / "vocab", output_dir=shards, **layout)
        dump = self.work / "rows.json"
        dump.write_text(json.dumps(run("hdf5-loader dump", shards, num_samples=4 * rows)))
        hidden, layers, heads = SHAPES[size]
        shape = {
            "hidden_size": hidden,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "intermediate_size": 4 * hidden,
        }

        def ours() -> tuple[list[float], list[float]]:
            return self.train(
                f"speed-{length}",
                train_data=shards,
                device=self.device,
                precision="bf16",
                masking="stored",
                optim="adamw",
                init="normal",
                learning_rate=1e-4,
                per_device_train_batch_size=rows,
                max_steps=INTERVALS * interval,
                logging_steps=interval,
                **shape,
            )

        def theirs(compiled: bool) -> tuple[list[float], list[float]]:
            log = self.work / f"peer-{length}-{compiled}.csv"
            job = (shape, dump, rows, self.device, compiled, INTERVALS * interval, interval, log)
            times = self.watch(peer_argv("gpu.train", *job), log)
            return losses(log), times

        ours_speed = None
        for name, contender in [
            ("Ours", ours),
            ("Transformers, eager", lambda: theirs(False)),
            ("Transformers, compiled", lambda: theirs(True)),
        ]:
            started = time.monotonic()
            try:
                logged, times = contender()
                if len(logged) != INTERVALS or not all(map(math.isfinite, logged)):
                    raise CommandError(f"its losses were {logged}")
            except CommandError as error:
                yield [f"{rows} × {length}", name, self.failed(name, error), "", "", ""]
                continue
            seconds = statistics.median(b - a for a, b in itertools.pairwise(times))
            speed = interval * rows * length / seconds
            ours_speed = speed if contender is ours else ours_speed
            ratio = f"{ours_speed / speed:.2f}×" if ours_speed and contender is not ours else ""
            cells = [f"{speed:,.0f}", ratio, f"{times[0] - started:.0f}", f"{logged[-1]:.2f}"]
            yield [f"{rows} × {length}", name, *cells]


def write_vocabulary(work: Path) -> None:
    """As large as BERT's, since the decoder's cost follows from that."""
    run("vocab-train", CORPUS, output_dir=work / "learned", vocab_size=8192)
    tokens = (work / "learned/vocab.txt").read_text().splitlines()
    tokens += [f"[unused{number}]" for number in range(VOCABULARY - len(tokens))]
    (work / "vocab").mkdir()
    (work / "vocab/vocab.txt").write_text("\n".join(tokens) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser("check-gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model-size", choices=list(SHAPES), default="base")
    parser.add_argument("--tokens", type=int, default=8192, help="in a step; by default 8192")
    parser.add_argument("--steps", type=int, default=20, help="in a timed interval; by default 20")
    parser.add_argument("--minutes", type=float, default=9.5, help="give up after this long")
    options = parser.parse_args()
    if options.tokens < 512 or options.steps < 1:
        parser.error("--tokens must be at least 512, and --steps at least 1")
    with tempfile.TemporaryDirectory() as work:
        check = Check(Path(work), options.device, time.monotonic() + 60 * options.minutes)
        write_vocabulary(check.work)
        table(
            f"Ten steps on {options.device} against the CPU in f32",
            ["Precision", "Largest difference in loss", "Limit", "Verdict"],
            check.parity(),
        )
        job = (options.model_size, options.tokens, options.steps)
        table(
            f"Training the {options.model_size} model on {options.device} in bf16",
            ["Batch", "Trainer", "Tokens a second", "Ours is", "Seconds to start", "Last loss"],
            itertools.chain(check.speeds(*job, 128), check.speeds(*job, 512)),
        )
    return int(check.has_failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(f"check-gpu: {error}")
