"""The tiny model from scratch, with the defaults of `Trainer` and `run_mlm.py`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM, DataCollatorForLanguageModeling

from bench.peers.training import loss_on_targets, mean_loss

CHECKS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0]


def masked_batches(shards: str, tokenizer: Any) -> Iterator[dict[str, Any]]:
    """The full rows without their stored masks, shuffled, through Transformers' collator."""
    with h5py.File(Path(shards) / "shard-00000.h5") as file:
        ids, labels = file["data"][:-1, 0], file["labels"][:-1, 0]
    rows = torch.tensor(np.where(labels == -100, ids, labels)).long()
    collate = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.15)
    while True:
        for picks in torch.randperm(len(rows)).split(32):
            yield collate(list(rows[picks]))


def train(
    vocab: str, shards: str, validation: str, rate: float, seconds: float, steps: int | None
) -> dict[str, Any]:
    """Decays the rate over `seconds` of stock steps, not counting evaluation. With `steps` it takes
    that many instead, on one thread and with the head on the targets only."""
    torch.manual_seed(0)
    if steps:
        torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(vocab)
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=512,
        max_position_embeddings=128,
    )
    model, batches = BertForMaskedLM(config).train(), masked_batches(shards, tokenizer)
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0, fused=True)
    taken, done = 0, 0.0
    curve: list[list[float]] = []
    while done < 1:
        started = time.perf_counter()
        optimizer.param_groups[0]["lr"] = rate * (1 - done)
        batch = next(batches)
        ids, labels = batch["input_ids"], batch["labels"]
        (loss_on_targets(model, ids, labels) if steps else model(**batch).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        taken += 1
        done = taken / steps if steps else done + (time.perf_counter() - started) / seconds
        if done >= CHECKS[len(curve)]:
            curve.append([done * seconds, mean_loss(model.eval(), validation)])
            model.train()
    return {"steps": taken, "curve": curve}
