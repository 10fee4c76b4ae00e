"""Commands in other processes, watched from outside and stopped at a deadline."""

import csv
import math
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

POLL_SECONDS = 0.002


@dataclass
class Logged:
    """One line of a training run's log."""

    loss: float
    tokens: int
    seconds: float
    """When it appeared, from the start of the process."""


@dataclass
class Ended:
    status: int | None
    """None if we stopped it."""
    output: str
    log: list[Logged]

    def failure(self, lines_wanted: int) -> str | None:
        """Why a training run has not given this many finite losses, if it has not."""
        if len(self.log) < lines_wanted:
            timed_out = self.status is None
            return "out of time; raise --minutes" if timed_out else self.output[-2000:]
        losses = [line.loss for line in self.log]
        return None if all(map(math.isfinite, losses)) else f"its losses were {losses}"


def read_log(path: Path) -> list[tuple[float, int]]:
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    rows = csv.DictReader(whole_lines)
    return [(float(row["loss"]), int(row["tokens"])) for row in rows if row["loss"]]


def watch(
    command: list[str], output: Path, deadline: float, log: Path | None = None, lines: int = 0
) -> Ended:
    """Runs it until it ends, has written `lines` losses to the CSV file `log`, or is out of time.

    What it prints goes straight to `output`, so that it survives whatever happens to us.
    """
    started = time.monotonic()
    logged: list[Logged] = []
    with output.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        while True:
            status = process.poll()
            for loss, tokens in (read_log(log) if log else [])[len(logged) :]:
                logged.append(Logged(loss, tokens, time.monotonic() - started))
            if status is not None or (log and len(logged) >= lines) or time.monotonic() > deadline:
                return Ended(status, output.read_text(errors="replace"), logged)
            time.sleep(POLL_SECONDS)
    finally:
        # With its children, such as the compilers of torch.compile.
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
