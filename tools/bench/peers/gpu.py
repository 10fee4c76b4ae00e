"""Transformers in bf16, as `Trainer` runs it. Needs no more than PyTorch and Transformers."""

import csv
import itertools
import json
from pathlib import Path

import torch
from transformers import BertConfig, BertForMaskedLM


def train(
    shape: dict[str, int],
    dump: str,
    rows: int,
    device: str,
    compiled: bool,
    steps: int,
    interval: int,
    log: str,
) -> None:
    """Trains on the rows of `hdf5-loader dump`, and appends the loss to `log` at intervals."""
    stored = json.loads(Path(dump).read_text())
    ids, labels = (torch.tensor([row[name] for row in stored]) for name in ("input_ids", "labels"))
    # Already on the device, and without an attention mask: both favour the peer.
    batches = list(zip(ids.to(device).split(rows), labels.to(device).split(rows), strict=True))
    model = BertForMaskedLM(BertConfig(**shape)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward = torch.compile(model) if compiled else model
    with open(log, "w", buffering=1) as file:
        lines = csv.writer(file)
        lines.writerow(["tokens", "loss"])
        for step, (ids, labels) in zip(range(1, steps + 1), itertools.cycle(batches)):
            with torch.autocast(device, torch.bfloat16):
                loss = forward(input_ids=ids, labels=labels).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            if step % interval == 0:
                lines.writerow([step * ids.numel(), loss.item()])
