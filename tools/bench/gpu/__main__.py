"""Checks a device against the CPU, and measures it beside Transformers in half precision."""

import argparse
import json
import math
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from bench.commands import BIN, CommandError, attempt
from bench.gpu import speed
from bench.gpu.check import LENGTHS, VOCABULARY, Check

# What a T4 runs, on any newer card.
AS_TURING = {"BERTSMITH_CUDA_ARCH": "75"}


def check_device(check: Check, precision: str, length: int, is_timed: bool, **more: str) -> None:
    """`more` are further flags."""
    name = "-".join(["check-device", precision, str(length), *more.values()])
    name += "-as-turing" * (AS_TURING.items() <= os.environ.items())
    flags = {
        "device": check.options.device,
        "precision": precision,
        "model-size": check.options.model_size,
        "per-device-train-batch-size": check.options.tokens // length * is_timed,
        "max-seq-length": length,
    } | {flag.replace("_", "-"): value for flag, value in more.items()}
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
    for precision in ["f32", *check.halves]:
        limit = 1e-3 if precision == "f32" else 0.01 * min(reference)
        losses = ten_steps(check, check.options.device, precision, f"ten-steps-{precision}")
        gap = max(abs(a - b) for a, b in zip(losses, reference, strict=True))
        check.has_failed |= not gap < limit
        check.row(precision, f"{gap:.1e}", f"{limit:.1e}", "passed" if gap < limit else "failed")


def check_precisions(check: Check) -> None:
    best, *others = check.halves
    for length in LENGTHS:
        check_device(check, best, length, is_timed=True)
    check_device(check, best, LENGTHS[1], check.options.full, model_type="modernbert")
    for precision in [*others, "f32"]:
        check_device(check, precision, LENGTHS[0], is_timed=False)
    if others:
        with patch.dict(os.environ, AS_TURING):
            for model_type in ("bert", "modernbert"):
                check_device(check, "fp16", LENGTHS[1], check.options.full, model_type=model_type)


def halves_of(device: str) -> list[str]:
    """The device's half precisions, the best first."""
    if device == "cpu":
        return ["bf16"]
    flags = {"device": device, "model_size": "tiny", "per_device_train_batch_size": 0}
    done = attempt("burn-bert-mlm check-device", env=None, **flags)
    has_bf16 = done.stdout and json.loads(done.stdout)["precision"] == "bf16"
    return ["bf16", "fp16"] if has_bf16 else ["fp16"]


def main() -> int:
    parser = argparse.ArgumentParser("check-gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model-size", choices=list(VOCABULARY), default="base")
    parser.add_argument("--tokens", type=int, default=8192, help="in a step; by default 8192")
    parser.add_argument("--steps", type=int, default=20, help="in a timed interval; by default 20")
    parser.add_argument("--minutes", type=float, default=5.8, help="give up after this long")
    parser.add_argument("--no-peers", action="store_true", help="leave out Transformers")
    parser.add_argument(
        "--speed-only", action="store_true", help="compare nothing, and race only the fastest peer"
    )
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
        deadline = time.monotonic() + 60 * options.minutes
        check = Check(Path(work), options, deadline, halves_of(options.device))
        check.report(f"\n## check-gpu at {time.strftime('%F %T')}")
        if not options.speed_only:
            check_precisions(check)
        check.prepare()
        if not options.speed_only:
            parity(check)
        speed.measure(check)
    return int(check.has_failed)


try:
    sys.exit(main())
except CommandError as error:
    sys.exit(f"check-gpu: {error}")
