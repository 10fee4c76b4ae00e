"""Runs all that needs an NVIDIA card, the most important first, and saves each result as it comes.

It needs no network if the Hub's cache has the tiny BERT of `just test-card`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

from bench.card import learning
from bench.card.plan import Plan
from bench.commands import ROOT, CommandError
from bench.corpus import NoDataError

TESTS = ROOT / "tools/cuda-stand-in/tests"


def tests(plan: Plan) -> None:
    """A rehearsal only collects the tests, since `just test-cuda` runs them on the stand-in."""
    files = [str(TESTS / name) for name in ("test_commands.py", "test_autocast.py")]
    pytest = [sys.executable, "-m", "pytest", *files]
    pytest.append("--collect-only" if plan.is_rehearsal else "--numprocesses=auto")
    variables = os.environ | {"BERTSMITH_REAL_CARD": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(pytest, cwd=ROOT, env=variables, capture_output=True, text=True)
    (plan.results.parent / "test-card.log").write_text(done.stdout + done.stderr)
    plan.report(f"\n### test-card\n\n{done.stdout.strip().splitlines()[-1]}")
    done.check_returncode()


def check_gpu(plan: Plan, tokens: int, *options: str) -> None:
    command = [sys.executable, "-m", "bench.gpu", f"--output-dir={plan.results.parent}", *options]
    if plan.is_rehearsal:
        command += ["--device=cpu", "--model-size=tiny", "--tokens=512", "--steps=1", "--no-peers"]
    else:
        command += [f"--tokens={tokens}", f"--steps={40 * 8192 // tokens}", "--minutes=10"]
    subprocess.run([*command, "--full"], check=True)


PARTS: dict[str, Callable[[Plan], None]] = {
    "tests": tests,
    "speed": lambda plan: check_gpu(plan, 8192),
    "large-steps": lambda plan: check_gpu(plan, 32768, "--speed-only"),
    "fp16": learning.fp16,
    "softmax": learning.softmax,
    "recipes": learning.recipes,
    "muon": learning.muon,
    "epochs": learning.epochs,
    "long-run": learning.long_run,
    "auto": learning.auto,
}


def main() -> int:
    parser = argparse.ArgumentParser("just bench-card", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--output-dir", type=Path, default="gpu-results", help="for the results")
    parser.add_argument("--scale", type=float, default=1.0, help="times each run's length")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with tiny runs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    options.output_dir.mkdir(parents=True, exist_ok=True)
    results = options.output_dir.resolve() / "results.md"
    has_failed = False
    for name in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as work:
            plan = Plan(Path(work), results, options.scale, options.rehearse)
            try:
                PARTS[name](plan)
            except (CommandError, NoDataError, subprocess.CalledProcessError):
                # The later parts may still work, and a card's time is dear.
                plan.report(f"\n### {name} failed\n\n```text\n{traceback.format_exc()}```")
                has_failed = True
    return int(has_failed)


sys.exit(main())
