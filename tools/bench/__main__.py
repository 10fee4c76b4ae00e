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
    cleaning,
    cleaning_bodies,
    cleaning_cost,
    counts,
    downstream,
    first_run,
    learning,
    loading,
    planning,
    quality,
    race,
    scaling,
    text,
    training,
    vocabularies,
)
from bench.commands import BIN
from bench.harness import NoDataError

BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "first-run": first_run.first_run,
    "copies": cleaning.copies,
    "prose": cleaning.prose,
    "languages": cleaning.languages,
    "bodies": cleaning_bodies.bodies,
    "menus": cleaning_bodies.menus,
    "clean": cleaning_cost.speed,
    "clean-scale": cleaning_cost.scale,
    "clean-model": cleaning_cost.model,
    "vocabulary": text.vocabulary,
    "shards": text.shards,
    "other-shards": text.other_shards,
    "scale": text.scale,
    "dedup": text.dedup,
    "loading": loading.loading,
    "nvidia": loading.nvidia,
    "matmul": training.matmul,
    "step": partial(training.step, [training.TINY, training.SCRATCH]),
    "step-base": partial(training.step, [training.BASE]),
    "step-modern": partial(training.step, [training.MODERN_TINY, training.MODERN_BASE]),
    "window": training.window,
    "trim": vocabularies.trim,
    "swap": vocabularies.swap,
    "threads": scaling.threads,
    "ranks": scaling.ranks,
    "gpu-counts": counts.gpu_counts,
    "recipe": learning.recipe,
    "precision": learning.precision,
    "sizes": learning.sizes,
    "stability": learning.stability,
    "quality": quality.quality,
    "repeats": quality.repeats,
    "race": race.race,
    "dry-run": planning.dry_run,
    "sweep": planning.sweep,
    "auto": planning.auto,
    "finish": planning.finish,
    "finetune": downstream.finetune,
    "pairs": downstream.pairs,
}

parser = argparse.ArgumentParser(prog="just bench")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
names = parser.parse_args().names or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"no such benchmark: {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
skipped = []
# Beside the build and not in /tmp, which may be memory.
with tempfile.TemporaryDirectory(dir=BIN.parent) as work:
    for name in names:
        try:
            # A tool's peak memory counts its parent's, which an earlier benchmark would raise.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                process.submit(BENCHMARKS[name], Path(work)).result()
        except NoDataError as error:
            skipped.append(f"{name} was skipped: {error}")
sys.exit("\n".join(skipped) or None)
