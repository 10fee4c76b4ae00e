"""The usual Python way to do what each of our commands does. Imports are not timed."""

import tempfile
import time
from pathlib import Path

import datasets
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoModelForMaskedLM, AutoTokenizer, pipeline

from bench.peers.training import stored_batches, target_logits

ROWS_PER_BATCH = 8


def snapshot(name: str) -> str:
    """The folder of a Hub model, so that no round waits for the network."""
    AutoTokenizer.from_pretrained(name)
    return str(Path(hf_hub_download(name, "model.safetensors")).parent)


def split(text: str) -> dict[str, float]:
    """Holds out some lines at random. Unlike ours, it does not look for copies among them."""
    with tempfile.TemporaryDirectory(dir=Path(text).parent) as folder:
        started = time.perf_counter()
        lines = datasets.Dataset.from_text(text, cache_dir=folder)
        for name, side in lines.train_test_split(0.02, seed=0).items():
            Path(folder, name).write_text("\n".join(side[:]["text"]))
        return {"seconds": time.perf_counter() - started}


def count_unknown(folder: str, text: str) -> dict[str, float]:
    started = time.perf_counter()
    tokenizer = Tokenizer.from_file(str(Path(folder) / "tokenizer.json"))
    unknown = tokenizer.token_to_id("[UNK]")
    encoded = tokenizer.encode_batch_fast(Path(text).read_text().split("\n"), False)
    count = sum(line.ids.count(unknown) for line in encoded)
    return {"seconds": time.perf_counter() - started, "unknown": count}


def evaluate(folder: str, shards: str) -> dict[str, float]:
    """The head runs on the targets only."""
    started, loss = time.perf_counter(), 0.0
    model = AutoModelForMaskedLM.from_pretrained(folder).eval()
    with torch.inference_mode():
        for ids, labels in stored_batches(shards, ROWS_PER_BATCH):
            logits = target_logits(model, ids, labels != -100)
            loss += torch.nn.functional.cross_entropy(logits, labels[labels != -100]).item()
    return {"seconds": time.perf_counter() - started, "loss": loss}


def fill_masks(folder: str, texts: list[str]) -> dict[str, float]:
    started = time.perf_counter()
    pipeline("fill-mask", folder)(sorted(texts, key=len), batch_size=32)
    return {"seconds": time.perf_counter() - started}
