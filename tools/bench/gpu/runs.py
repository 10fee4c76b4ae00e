"""Training runs in other processes, watched from outside."""

import csv
import math
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.commands import argv

POLL_SECONDS = 0.002
STARTED: list["Run"] = []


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


class Run:
    """A process that appends losses to the CSV file `log`."""

    def __init__(self, command: list[str], log: Path, environment: dict[str, str]) -> None:
        self.log, self.output = log, log.parent.with_suffix(".output")
        self.losses: list[float] = []
        self.seconds: list[float] = []
        """When each loss appeared, from the start."""
        self.started, self.is_paused = time.monotonic(), False
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                command,
                stdout=output,
                stderr=output,
                env=os.environ | environment,
                start_new_session=True,
            )
        STARTED.append(self)

    def send(self, number: int) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def is_running(self) -> bool:
        """Also takes in the new losses."""
        is_running = self.process.poll() is None
        whole_lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        self.losses = [float(row["loss"]) for row in csv.DictReader(whole_lines) if row["loss"]]
        self.seconds += [time.monotonic() - self.started] * (len(self.losses) - len(self.seconds))
        return is_running

    def pause(self, is_paused: bool) -> None:
        if is_paused != self.is_paused:
            self.is_paused = is_paused
            self.send(signal.SIGSTOP if is_paused else signal.SIGCONT)

    def finish(self, deadline: float, tuning: Iterable["Run"]) -> str | None:
        """Lets it run to its end, and returns why it failed if it did. The `tuning` runs go on
        beside it only while neither has logged a loss, so that no timed step shares the card."""
        self.pause(False)
        while self.is_running():
            for other in tuning:
                if other is not self and other.is_running():
                    other.pause(bool(self.losses or other.losses))
            if time.monotonic() > deadline:
                self.send(signal.SIGKILL)
                return "out of time; raise --minutes"
            time.sleep(POLL_SECONDS)
        if self.process.returncode:
            return self.output.read_text()[-2000:] or f"status {self.process.returncode}"
        return None if all(map(math.isfinite, self.losses)) else f"its losses were {self.losses}"


@contextmanager
def killing_all_at_the_end() -> Iterator[None]:
    """However we end, since a paused run would hold the card's memory for good."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for run in STARTED:
            run.send(signal.SIGKILL)
            run.process.wait()


def train(folder: Path, is_tuned: bool, **flags: object) -> Run:
    command = argv("burn-bert-mlm train", output_dir=folder, dropout=0.1, optim="adamw", **flags)
    environment = cuda_environment() | {"BERTSMITH_AUTOTUNE": str(int(is_tuned))}
    return Run(command, folder / "metrics.csv", environment)
