"""Vocabularies, encoding and shards."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.commands import ours, peer, run, write_shards
from bench.corpus import english
from bench.harness import GOOGLE, OTHER_TOKENIZERS, alternate, table, timed_into


def local_tokenizer(work: Path, name: str = GOOGLE) -> Path:
    """A copy of a tokenizer from the Hub, so that no round waits for the network."""
    (work / "word.txt").write_text("word")
    return write_shards(work / "word.txt", name, work / name)


def vocabulary(work: Path) -> None:
    text, our_folder, their_folder = english(work), work / "ours", work / "theirs"
    their_folder.mkdir()
    contenders = {
        "ours": partial(timed_into, our_folder, "vocab-train", text, vocab_size=8192),
        "theirs": partial(peer, "text.train_vocabulary", text, 8192, their_folder),
    }
    results = alternate(contenders)

    def row(name: str, seconds: float, folder: Path) -> list[str]:
        tokens = run("bertsmith-dev encode", folder, text)["tokens"]
        return [name, f"{seconds:.2f}", f"{seconds / results['ours'].seconds:.1f}×", f"{tokens:,}"]

    rows = [
        row("`vocab-train`", results["ours"].seconds, our_folder),
        row("`tokenizers`", results["theirs"]["seconds"], their_folder),
    ]
    header = ["", "Seconds", "Of ours", "Tokens for the text"]
    table("A vocabulary of 8,192 from 19 MB", header, rows)


def shards(work: Path) -> None:
    text = english(work)

    def row(name: str, job: str, seconds: float, peer_name: str, peer_seconds: float) -> list[str]:
        ratio = f"{peer_seconds / seconds:.1f}×"
        return [name, job, f"{seconds:.3f}", peer_name, f"{peer_seconds:.3f}", ratio]

    def writing(name: str, packings: list[str]) -> Iterator[list[str]]:
        tokenizer = local_tokenizer(work, name)
        write = partial(timed_into, work / "shards", "shard-writer", text, tokenizer=tokenizer)
        contenders = {packing: partial(write, packing=packing) for packing in packings}
        contenders["map"] = partial(peer, "text.map_and_group", name, text, os.cpu_count())
        results = alternate(contenders)
        for packing in packings:
            job, seconds = f"`--packing {packing}`", results[packing].seconds
            yield row(name, job, seconds, "`datasets.map`", results["map"]["seconds"])

    def encoding() -> list[str]:
        job = (local_tokenizer(work), text)
        contenders = {
            "ours": partial(ours, "bertsmith-dev encode", *job),
            "lines": partial(peer, "text.encode_with_nanotoken", *job, False),
            "file": partial(peer, "text.encode_with_nanotoken", *job, True),
        }
        seconds, *theirs = (result["seconds"] for result in alternate(contenders).values())
        return row(GOOGLE, "Encoding alone, cold cache", seconds, "nanotoken", min(theirs))

    def rows() -> Iterator[list[str]]:
        yield from writing(GOOGLE, ["documents", "concat"])
        yield encoding()
        for name in OTHER_TOKENIZERS:
            yield from writing(name, ["concat"])

    header = ["Tokenizer", "Job", "Ours", "Peer", "Peer's", "Ratio"]
    table("19 MB to rows of 128, in seconds", header, rows())
