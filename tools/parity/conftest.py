"""Fixtures for the comparisons with the Python peers."""

import functools
import os
from pathlib import Path

import pytest
from bench.commands import run, write_shards
from labelled import fixture_lines, write_lines


@pytest.fixture(scope="session")
def data():
    """Real corpora and shards from other writers, which are not part of the repository."""
    if not os.environ.get("BERTSMITH_DATA"):
        pytest.skip("BERTSMITH_DATA is not set")
    return Path(os.environ["BERTSMITH_DATA"])


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("text") / "a.txt", fixture_lines("corpus.txt", 700))


@pytest.fixture(scope="session")
def vocab(text):
    run("vocab-train", text, output_dir=text.parent / "vocab", vocab_size=301)
    return text.parent / "vocab"


@pytest.fixture(scope="session")
def shards(text, vocab, tmp_path_factory):
    """Gives the text as shards with these flags. Tests share them, so they must not change them."""

    @functools.cache
    def write(tokenizer=vocab, max_seq_length=40, **flags):
        folder = tmp_path_factory.mktemp("shards")
        return write_shards(text, tokenizer, folder, max_seq_length=max_seq_length, **flags)

    return write
