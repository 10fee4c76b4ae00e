"""Vocabularies, encoding and shards."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.commands import Measured, ours, peer, run
from bench.harness import GOOGLE, MODERNBERT, ROBERTA, XLM_R, alternate, english, table


def afresh(command: str, source: Path, output: Path, **flags: object) -> Measured:
    shutil.rmtree(output, ignore_errors=True)
    return ours(command, source, output_dir=output, **flags)


def tokenizer(work: Path, name: str = GOOGLE) -> Path:
    """A local copy, so that no round waits for the Hub."""
    (work / "word.txt").write_text("word")
    run("shard-writer", work / "word.txt", tokenizer=name, output_dir=work / name)
    return work / name


def vocabulary(work: Path) -> None:
    text, theirs = english(work), work / "their-vocab"
    theirs.mkdir()
    results = alternate(
        {
            "ours": partial(afresh, "vocab-train", text, work / "vocab", vocab_size=8192),
            "theirs": partial(peer, "text.train_vocabulary", text, 8192, theirs),
        }
    )
    seconds = results["ours"].seconds, results["theirs"]["seconds"]
    tokens = [
        run("bertsmith-dev encode", folder, text)["tokens"] for folder in (work / "vocab", theirs)
    ]
    table(
        "A vocabulary of 8,192 from 19 MB",
        ["", "`vocab-train`", "`tokenizers`", "Ratio"],
        [
            [
                "Seconds",
                *(f"{value:.2f}" for value in seconds),
                f"{seconds[1] / seconds[0]:.1f}× as fast",
            ],
            [
                "Tokens for the text",
                *(f"{value:,}" for value in tokens),
                f"{tokens[0] / tokens[1] - 1:+.2%}",
            ],
        ],
    )


def copy_and_sync(folder: Path, copy: Path) -> Measured:
    """What the disk takes for the bytes of `folder`, which are in the page cache."""
    copy.unlink(missing_ok=True)
    started = time.perf_counter()
    with copy.open("wb") as target:
        for path in folder.iterdir():
            with path.open("rb") as source:
                shutil.copyfileobj(source, target, 1 << 20)
        target.flush()
        os.fsync(target.fileno())
    return Measured(None, time.perf_counter() - started, 0)


def shards(work: Path) -> None:
    text, google = english(work), tokenizer(work)
    write = partial(afresh, "shard-writer", text, work / "shards", tokenizer=google)
    results = alternate(
        {
            "documents": write,
            "disk": partial(copy_and_sync, work / "shards", work / "copy"),
            "concat": partial(write, packing="concat"),
            "map": partial(peer, "text.map_and_group", google, text, os.cpu_count()),
            "encode": partial(ours, "bertsmith-dev encode", google, text),
            "lines": partial(peer, "text.encode_with_nanotoken", google, text, False),
            "file": partial(peer, "text.encode_with_nanotoken", google, text, True),
        }
    )

    def row(job: str, seconds: float, name: str, peer_seconds: float) -> list[str]:
        return [
            job,
            f"{seconds:.3f}",
            name,
            f"{peer_seconds:.3f}",
            f"{peer_seconds / seconds:.1f}×",
        ]

    nanotoken = min(results["lines"]["seconds"], results["file"]["seconds"])
    table(
        "19 MB to rows of 128, in seconds",
        ["Job", "Ours", "Peer", "Peer's", "Ratio"],
        [
            *(
                row(
                    f"`shard-writer --packing {packing}`",
                    results[packing].seconds,
                    "`datasets.map`",
                    results["map"]["seconds"],
                )
                for packing in ("documents", "concat")
            ),
            row(
                "`shard-writer --packing documents`",
                results["documents"].seconds,
                "A synced copy of its output",
                results["disk"].seconds,
            ),
            row("Encoding alone, cold cache", results["encode"]["seconds"], "nanotoken", nanotoken),
        ],
    )


def other_shards(work: Path) -> None:
    def rows() -> Iterator[list[str]]:
        for name in (ROBERTA, XLM_R, MODERNBERT):
            text, copy = english(work), tokenizer(work, name)
            own, theirs = alternate(
                {
                    "ours": partial(
                        afresh,
                        "shard-writer",
                        text,
                        work / "shards",
                        tokenizer=copy,
                        packing="concat",
                    ),
                    "map": partial(peer, "text.map_and_group", name, text, os.cpu_count()),
                }
            ).values()
            seconds = theirs["seconds"]
            yield [name, f"{own.seconds:.2f}", f"{seconds:.1f}", f"{seconds / own.seconds:.1f}×"]

    table(
        "19 MB to rows of 128, in seconds", ["Tokenizer", "Ours", "`datasets.map`", "Ratio"], rows()
    )


def repeat(text: Path, copies: int, form: str, target: Path) -> None:
    """The text again and again, as one file, as one line, or as 100,000 files."""
    target.mkdir()
    content = text.read_bytes().replace(b"\n", b" " if form == "one line" else b"\n")
    if form != "100,000 files":
        with (target / "all.txt").open("wb") as file:
            file.writelines([content] * copies)
        return
    parts = 100_000 // copies
    cuts = [
        0,
        *(content.index(b" ", len(content) * part // parts) for part in range(1, parts)),
        len(content),
    ]
    for index in range(100_000):
        (target / f"{index:06}.txt").write_bytes(
            content[cuts[index % parts] : cuts[index % parts + 1]]
        )


def scale(work: Path) -> None:
    """One round each; it needs 12 GB of disk."""

    def rows() -> Iterator[list[str]]:
        corpus, output = work / "large", work / "output"
        for form in ("one file", "one line", "100,000 files"):
            for copies in (10, 100):
                repeat(english(work), copies, form, corpus)
                os.sync()
                fraction = 0 if form == "one line" else 0.1
                results = [
                    afresh("corpus-split", corpus, output, validation_fraction=fraction),
                    afresh("vocab-train", corpus, output, vocab_size=8192),
                    afresh("shard-writer", corpus, output, tokenizer=tokenizer(work)),
                ]
                size = sum(path.stat().st_size for path in corpus.iterdir()) / 1e6
                yield [
                    f"{size:,.0f} MB in {form}",
                    *(f"{r.seconds:.1f} s, {r.peak_mb:.0f} MB" for r in results),
                ]
                shutil.rmtree(corpus)
                shutil.rmtree(output)

    table(
        "Time and peak memory by size",
        ["Corpus", "`corpus-split`", "`vocab-train`", "`shard-writer`"],
        rows(),
    )


def dedup(work: Path) -> None:
    """At its worst: just after the set of hashes has doubled, while both tables are held."""
    documents, text = 2**23 * 7 // 8 + 1000, work / "numbers.txt"
    with text.open("w") as file:
        file.writelines(f"{number}\n" for number in range(documents))
    peak = afresh("corpus-split", text, work / "output", dedup=True).peak_mb
    row = [f"{documents:,}", f"{peak:.0f}", f"{peak * 1e6 / documents:.0f}"]
    table("`corpus-split --dedup`", ["Distinct documents", "Peak MB", "Bytes a document"], [row])
