"""Fixtures for the comparisons with the Python peers."""

import os
from pathlib import Path

import pytest
from bench.commands import ROOT, run


@pytest.fixture(scope="session")
def data():
    """Real corpora and shards from other writers, which are not part of the repository."""
    if not os.environ.get("BERTSMITH_DATA"):
        pytest.skip("BERTSMITH_DATA is not set")
    return Path(os.environ["BERTSMITH_DATA"])


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    lines = (ROOT / "fixtures/corpus.txt").read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:700]))
    return path


@pytest.fixture(scope="session")
def vocab(text):
    run("vocab-train", text, output_dir=text.parent / "vocab", vocab_size=301)
    return text.parent / "vocab"


@pytest.fixture(scope="session")
def shards(text, vocab, tmp_path_factory):
    """Writes the text as shards, with these flags."""

    def write(**flags):
        folder = tmp_path_factory.mktemp("shards")
        defaults = {"tokenizer": vocab, "max_seq_length": 40}
        run("shard-writer", text, output_dir=folder, **(defaults | flags))
        return folder

    return write
