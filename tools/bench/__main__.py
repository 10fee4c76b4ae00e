"""Usage: just bench [NAME...]. Prints Markdown tables."""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from bench import (
    auto,
    cleaning,
    counts,
    downstream,
    inference,
    labels,
    loading,
    quality,
    race,
    ranks,
    search,
    students,
    teachers,
    text,
    training,
    wide,
)
from bench.commands import BIN
from bench.corpus import NoDataError
from bench.first_run import first_run

# Each gets an empty folder to work in.
BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "first-run": first_run,
    "clean": cleaning.speed,
    "vocabulary": text.vocabulary,
    "shards": text.shards,
    "loading": loading.loading,
    "matmul": training.matmul,
    "step": partial(training.step, [training.TINY, training.SCRATCH]),
    "step-base": partial(training.step, [training.BASE]),
    "step-modern": partial(training.step, [training.MODERN_TINY, training.MODERN_BASE]),
    "ranks": ranks.ranks,
    "gpu-counts": counts.gpu_counts,
    "quality": quality.quality,
    "teachers": teachers.teachers,
    "students": students.students,
    "auto": auto.javanese,
    "long-rows": auto.long_rows,
    "search": search.quality,
    "search-speed": search.speed,
    "parallel": search.parallel,
    "search-scale": search.scale,
    "race": race.race,
    "finetune": downstream.finetune,
    "baseline": labels.baseline,
    "multi-label": labels.multi_label,
    "pairs": downstream.pairs,
    "inference": inference.speed,
    "int8": inference.accuracy,
    "wide": wide.wide,
}

parser = argparse.ArgumentParser(prog="just bench")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"no such benchmark: {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
skipped = []
for name in names:
    # Beside the build and not in /tmp, which may be memory.
    with tempfile.TemporaryDirectory(dir=BIN.parent) as work:
        try:
            # A tool's peak memory counts its parent's, which an earlier benchmark would raise.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                process.submit(BENCHMARKS[name], Path(work)).result()
        except NoDataError as error:
            skipped.append(f"{name} was skipped: {error}")
sys.exit("\n".join(skipped) or None)
