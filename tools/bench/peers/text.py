"""Vocabularies, encoding and shards with the usual Python tools. Imports are not timed."""

import itertools
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import nanotoken
from tokenizers import BertWordPieceTokenizer


def train_vocabulary(text: str, size: int, folder: str) -> dict[str, float]:
    tokenizer = BertWordPieceTokenizer(lowercase=True, strip_accents=False)
    started = time.perf_counter()
    tokenizer.train([text], vocab_size=size, show_progress=False)
    seconds = time.perf_counter() - started
    tokenizer.save(str(Path(folder) / "tokenizer.json"))
    return {"seconds": seconds}


def encode_with_nanotoken(name: str, text: str, from_file: bool) -> dict[str, float]:
    tokenizer, lines = nanotoken.Tokenizer(name), Path(text).read_text().split("\n")
    started = time.perf_counter()
    if from_file:
        tokenizer.encode_files(text, add_special_tokens=False)
    else:
        tokenizer.encode_batch(lines, add_special_tokens=False)
    return {"seconds": time.perf_counter() - started}


def map_and_group(name: str, text: str, processes: int | None) -> dict[str, float]:
    """Loading the tokenizer and the two `map` calls of `run_mlm.py`, on text in memory."""
    import datasets
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(name)
    started = time.perf_counter()
    tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=True)
    loading = time.perf_counter() - started

    def tokenize(batch: dict[str, list[str]]) -> Any:
        return tokenizer(batch["text"], return_special_tokens_mask=True)

    def group(batch: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
        joined = {key: list(itertools.chain(*rows)) for key, rows in batch.items()}
        starts = range(0, len(joined["input_ids"]) - 127, 128)
        return {key: [values[at : at + 128] for at in starts] for key, values in joined.items()}

    with tempfile.TemporaryDirectory(dir=Path(text).parent) as cache:
        lines = datasets.Dataset.from_text(text, cache_dir=cache)
        options = {"batched": True, "num_proc": processes}
        started = time.perf_counter()
        lines.map(tokenize, remove_columns=["text"], **options).map(group, **options)
        return {"seconds": time.perf_counter() - started, "loading_seconds": loading}


def read_rows(folder: str, rows: int) -> dict[str, float]:
    """Every dataset of random rows, from files that stay open, as Cerebras's reader does."""
    files = [h5py.File(path) for path in sorted(Path(folder).glob("*.h5"))]
    shards = [list(file.values()) for file in files]
    places = [(shard, row) for shard in shards for row in range(len(shard[0]))]
    chosen = random.Random(0).sample(places, rows)
    started = time.perf_counter()
    for datasets, row in chosen:
        _ = [dataset[row] for dataset in datasets]
    return {"rows_per_second": rows / (time.perf_counter() - started)}
