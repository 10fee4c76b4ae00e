"""How fast `corpus-clean` is beside other tools, and whether it spares clean text in any script."""

import json
import lzma
import os
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from bench.commands import TARGET, Measured, measure, peer_argv, run
from bench.corpus import data_file, english_documents
from bench.harness import alternate, table, timed_into

# A language for each script, by its code in the Universal Declaration of Human Rights.
SCRIPTS = {
    "Latin": "vie",
    "Cyrillic": "rus",
    "Greek": "ell_monotonic",
    "Arabic": "pes_1",
    "Hebrew": "heb",
    "Devanagari": "hin",
    "Tamil": "tam",
    "Thai": "tha",
    "Ethiopic": "amh",
    "Tibetan": "bod",
    "Han": "cmn_hans",
    "Hangul": "kor",
}


def write_documents(path: Path, texts: Iterable[str]) -> Path:
    """Writes JSON Lines, with each text's index as its id."""
    with path.open("w") as file:
        for number, text in enumerate(texts):
            print(json.dumps({"id": number, "text": text}, ensure_ascii=False), file=file)
    return path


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
        write_documents(source / f"{part}.jsonl", share)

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


def prose(work: Path) -> None:
    with lzma.open(data_file("tasks/udhr.jsonl.xz"), "rt") as file:
        paragraphs = {
            record["code"]: [line for line in record["text"].split("\n") if line.strip()]
            for record in map(json.loads, file)
        }

    def removed_from(texts: Iterable[str]) -> list[Any]:
        run("corpus-clean", write_documents(work / "prose.jsonl", texts), output_dir=work / "clean")
        with (work / "clean/removed.jsonl").open() as file:
            return list(map(json.loads, file))

    def wrongly_removed(codes: Iterable[str], paragraphs_in_each: int) -> str:
        removed = documents = 0
        for lines in (paragraphs[code] for code in codes):
            starts = range(0, len(lines), paragraphs_in_each)
            texts = dict.fromkeys("\n".join(lines[at : at + paragraphs_in_each]) for at in starts)
            removed += len(removed_from(texts))
            documents += len(texts)
        return f"{removed} of {documents:,}"

    def planted_copies_found(code: str) -> str:
        """Each document comes again with its middle character changed and a number added."""
        lines = paragraphs[code]
        originals = ["\n".join(lines[at : at + 10]) for at in range(0, len(lines) - 9, 10)]
        edited = [f"{text[: len(text) // 2]}x{text[len(text) // 2 + 1 :]} 2" for text in originals]
        found = sum(
            record.get("twin", {}).get("id") == record["id"] - len(originals)
            for record in removed_from(originals + edited)
        )
        return f"{found} of {len(originals)}"

    rows = [
        [script, wrongly_removed([code], 1), wrongly_removed([code], 3), planted_copies_found(code)]
        for script, code in SCRIPTS.items()
    ]
    everywhere = [wrongly_removed(paragraphs, size) for size in (1, 3)]
    rows.append([f"All {len(paragraphs)} languages", *everywhere, ""])
    header = ["Script", "Paragraphs removed", "Documents of three removed", "Planted copies found"]
    table("Clean prose", header, rows)
