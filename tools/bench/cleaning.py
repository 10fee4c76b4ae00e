"""How fast `corpus-clean` is beside other tools."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from bench.commands import TARGET, Measured, measure, peer_argv
from bench.corpus import english_documents
from bench.harness import alternate, table, timed_into


def cleaning_peer(name: str, *arguments: object) -> Measured:
    """Runs a peer in these peers' own Python environment, which the first call installs."""
    python = TARGET / "python-cleaning/bin/python"
    if not python.exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        requirements = Path(__file__).with_name("requirements-cleaning.txt")
        subprocess.run([*uv, "venv", python.parents[1]], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, "-r", requirements], check=True)
    return measure([str(python), *peer_argv(f"cleaning.with_{name}", *arguments)[1:]])


def speed(work: Path) -> None:
    texts = english_documents(work, 16, "\n")
    texts += [f"{text} The end." for text in texts[::10]]
    # datatrove gives each of its workers whole files.
    cores, source = len(os.sched_getaffinity(0)), work / "documents"
    source.mkdir()
    for part in range(cores):
        share = texts[part * len(texts) // cores : (part + 1) * len(texts) // cores]
        with (source / f"{part}.jsonl").open("w") as file:
            for number, text in enumerate(share):
                print(json.dumps({"id": number, "text": text}, ensure_ascii=False), file=file)

    clean = partial(timed_into, work / "cleaned", "corpus-clean", source)
    ours = {
        "`corpus-clean`": clean,
        "Its `duplicates` alone": partial(clean, skip="normalize,lines,quality"),
    }
    peers = {
        "datatrove": partial(cleaning_peer, "datatrove", source, work / "datatrove", cores),
        "gaoya": partial(cleaning_peer, "gaoya", source, work / "gaoya"),
    }
    results = alternate(ours | peers)
    base = results["`corpus-clean`"].seconds

    def row(name: str) -> list[str]:
        seconds = results[name]["seconds"] if name in peers else results[name].seconds
        report = results[name].rounds[0].report
        kept = report["kept"] if name in peers else report["counts"]["documents"]
        return [name, f"{seconds:.2f}", f"{seconds / base:.1f}×", f"{len(texts) - kept:,}"]

    header = ["", "Seconds", "Of ours", "Removed"]
    table(f"Cleaning {len(texts):,} documents", header, map(row, results))
