"""What a new user waits for."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.commands import ROOT, TARGET
from bench.harness import table


def first_run(work: Path) -> None:
    """The README's commands in a clone of the last commit. Leaves the plot as target/loss.svg."""
    clone = work / "a fresh clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    environment = {k: v for k, v in os.environ.items() if k != "CARGO_TARGET_DIR"}
    folders = os.environ["PATH"].split(os.pathsep)
    environment["PATH"] = os.pathsep.join(f for f in folders if not f.startswith(str(TARGET)))
    outputs = []

    def rows() -> Iterator[list[str]]:
        for what, command in [
            ("`tools/just prep train`, with the first build", ["tools/just", "prep", "train"]),
            ("`tools/just test`", ["tools/just", "test"]),
            ("`prep train` once it is built", ["tools/just", "out=again", "prep", "train"]),
            (
                "`cargo install` of `vocab-check` alone",
                f"cargo install --locked --root alone vocab-check --git {clone.as_uri()}".split(),
            ),
        ]:
            started = time.perf_counter()
            outputs.append(subprocess.check_output(command, cwd=clone, env=environment, text=True))
            yield [what, f"{time.perf_counter() - started:,.0f}"]

    table("A first run", ["Command", "Seconds"], rows())
    print(f"\n```text\n{outputs[0]}```")
    shutil.copy(clone / "work/model/loss.svg", TARGET)
