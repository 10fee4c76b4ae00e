"""Where the parts of `just bench-card` work and report, and how large their runs are."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bench.harness import table


@dataclass
class Plan:
    work: Path
    results: Path
    scale: float
    is_rehearsal: bool

    def report(self, text: str) -> None:
        """Prints a result, and saves it at once."""
        print(text, flush=True)
        with self.results.open("a") as file:
            print(text, file=file)

    def table(self, title: str, header: list[str], rows: Iterable[list[str]]) -> None:
        table(title, header, rows, self.report)

    def device(self) -> dict[str, object]:
        return {"device": "cpu" if self.is_rehearsal else "cuda", "precision": "auto", "threads": 2}

    def run(self, size: str, rows: int) -> dict[str, object]:
        """The flags of a run that keeps no checkpoint but its last."""
        size, rows = ("tiny", 4) if self.is_rehearsal else (size, rows)
        flags = {"model_size": size, "per_device_train_batch_size": rows, "save_steps": 10**9}
        return self.device() | flags

    def steps(self, count: int) -> int:
        return 20 if self.is_rehearsal else round(self.scale * count)

    def seconds(self, count: int) -> int:
        return 5 if self.is_rehearsal else round(self.scale * count)
