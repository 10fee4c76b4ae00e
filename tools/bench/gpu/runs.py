"""Commands in other processes, watched from outside and stopped at a deadline."""

import csv
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

POLL_SECONDS = 0.001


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


class Running:
    """What it prints goes straight to `output`, so that it survives whatever happens to us."""

    def __init__(self, command: list[str], output: Path, deadline: float) -> None:
        self.output, self.deadline, self.started = output, deadline, time.monotonic()
        with output.open("w") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=file, stderr=file, start_new_session=True
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        # With its children, such as the compilers of torch.compile.
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def wait_until(self, is_done: Callable[[], bool]) -> int | None:
        """Also returns when it has ended, with its status, or is out of time."""
        while True:
            status = self.process.poll()
            if is_done() or status is not None or time.monotonic() > self.deadline:
                return status
            time.sleep(POLL_SECONDS)

    def watch(self, log: Path | None = None, lines: int = 0) -> Ended:
        """Closes its input, and lets it run to its end, or until `log` has that many losses."""
        assert self.process.stdin
        self.process.stdin.close()
        logged: list[Logged] = []

        def has_logged_all() -> bool:
            for loss, tokens in (read_log(log) if log else [])[len(logged) :]:
                logged.append(Logged(loss, tokens, time.monotonic() - self.started))
            return log is not None and len(logged) >= lines

        status = self.wait_until(has_logged_all)
        self.stop()
        return Ended(status, self.output.read_text(errors="replace"), logged)
