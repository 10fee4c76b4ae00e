"""Checks a device against the CPU, and measures it beside Transformers in bf16."""

import argparse
import math
import signal
import sys
import tempfile
import time
from pathlib import Path

from bench.commands import BIN, CommandError
from bench.gpu import speed
from bench.gpu.check import LENGTHS, VOCABULARY, Check


def check_device(check: Check, name: str, precision: str, rows: int, length: int) -> None:
    flags = {
        "device": check.options.device,
        "precision": precision,
        "model-size": check.options.model_size,
        "per-device-train-batch-size": rows,
        "max-seq-length": length,
    }
    command = [str(BIN / "burn-bert-mlm"), "check-device"]
    command += [f"--{flag}={value}" for flag, value in flags.items()]
    with check.start(name, command) as running:
        ended = running.watch()
    check.has_failed |= ended.status != 0
    text = "out of time" if ended.status is None else ended.output.strip()
    check.report(f"\n### {name}\n\n```text\n{text}\n```")


def ten_steps(check: Check, device: str, precision: str, name: str) -> list[float]:
    """The tiny model on packed rows."""
    flags = {"train_data": check.work / "packed", "per_device_train_batch_size": 8, "dropout": 0.1}
    ended = check.train(name, 10, 1, device=device, precision=precision, optim="adamw", **flags)
    return [line.loss for line in ended.log[:10]] if ended else [math.nan] * 10


def parity(check: Check) -> None:
    title = f"Ten steps on {check.options.device} against the CPU in f32"
    check.start_table(title, "Precision", "Largest difference in loss", "Limit", "Verdict")
    reference = ten_steps(check, "cpu", "f32", "reference")
    for precision, limit in [("f32", 1e-3), ("bf16", 0.01 * min(reference))]:
        losses = ten_steps(check, check.options.device, precision, f"ten-steps-{precision}")
        gap = max(abs(a - b) for a, b in zip(losses, reference, strict=True))
        check.has_failed |= not gap < limit
        check.row(precision, f"{gap:.1e}", f"{limit:.1e}", "passed" if gap < limit else "failed")


def main() -> int:
    parser = argparse.ArgumentParser("check-gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model-size", choices=list(VOCABULARY), default="base")
    parser.add_argument("--tokens", type=int, default=8192, help="in a step; by default 8192")
    parser.add_argument("--steps", type=int, default=20, help="in a timed interval; by default 20")
    parser.add_argument("--minutes", type=float, default=5.8, help="give up after this long")
    parser.add_argument("--no-peers", action="store_true", help="leave out Transformers")
    parser.add_argument(
        "--full",
        action="store_true",
        help="add ModernBERT and tuned PyTorch; all peers start at once, on a large card",
    )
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
            check_device(check, f"check-device-{length}", "bf16", options.tokens // length, length)
        check_device(check, "check-device-f32", "f32", 0, LENGTHS[0])
        check.prepare()
        parity(check)
        speed.measure(check)
    return int(check.has_failed)


try:
    sys.exit(main())
except CommandError as error:
    sys.exit(f"check-gpu: {error}")
