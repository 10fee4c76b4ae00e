"""Runs our commands and the peers' processes."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
# An archive has the tools in bin/.
BIN = TARGET / "release" if (ROOT / "Cargo.toml").exists() else ROOT / "bin"


class CommandError(Exception):
    """A command ended with another status than 0."""


@dataclass
class Measured:
    """What a process printed as JSON, and what it cost."""

    report: Any
    seconds: float
    peak_mb: float


def argv(command: str, *arguments: object, **flags: object) -> list[str]:
    """A command of ours, by default with `--json --quiet`.

    A bool is a switch, and a list repeats its flag.
    """
    tool, *words = command.split()
    for name, values in ({"json": True, "quiet": True} | flags).items():
        for value in values if isinstance(values, list) else [values]:
            if value is not False:
                words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return [str(BIN / tool), *words, "--", *map(str, arguments)]


def measure(
    command: list[str], environment: dict[str, str] | None = None, prints_json: bool = True
) -> Measured:
    """Runs a process. Its peak memory includes this process's at the fork, so keep that small."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise CommandError(f"{command}\n{errors.read().decode()}{output.read(2000).decode()}")
        report = json.load(output) if prints_json else None
        return Measured(report, seconds, usage.ru_maxrss * 1024 / 1e6)


def ours(command: str, *arguments: object, **flags: object) -> Measured:
    return measure(argv(command, *arguments, **flags), prints_json=flags.get("json") is not False)


def run(command: str, *arguments: object, **flags: object) -> Any:
    return ours(command, *arguments, **flags).report


def attempt(
    command: str, *arguments: object, env: Mapping[str, str] | None = None, **flags: object
) -> subprocess.CompletedProcess[str]:
    """Runs a command that may fail or warn, for a caller that reads its status and messages."""
    words = argv(command, *arguments, **flags)
    return subprocess.run(words, env=env, capture_output=True, text=True)


def write_shards(text: Path, tokenizer: Path | str, folder: Path, **flags: object) -> Path:
    run("shard-writer", text, tokenizer=tokenizer, output_dir=folder, **flags)
    return folder


def pretrain(shards: Path | list[Path], folder: Path, **flags: object) -> Any:
    return run("burn-bert-mlm train", train_data=shards, output_dir=folder, **flags)


def logged(folder: Path, *columns: str) -> list[float]:
    """The values in a run's `metrics.csv`, one column after the other."""
    with (folder / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [float(row[column]) for column in columns for row in rows if row[column]]


def peer_argv(function: str, *arguments: object) -> list[str]:
    """Calls a function of `bench.peers`, such as `text.train_vocabulary`, in a new process."""
    return [sys.executable, "-m", "bench.peers", function, json.dumps(arguments, default=str)]


def peer(function: str, *arguments: object) -> Measured:
    return measure(peer_argv(function, *arguments))
