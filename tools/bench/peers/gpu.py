"""PyTorch in bf16. Needs no more than PyTorch and Transformers."""

import csv
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForMaskedLM

IGNORED = -100
# CUDA graphs are recorded in the second step, and replayed from the third.
WARMUP_STEPS = 3


def with_targets(batches: list[Any]) -> list[Any]:
    """Ids, the targets' places and their labels. All batches get as many, so one graph serves."""
    most = max(int((labels != IGNORED).sum()) for _, labels in batches)

    def gather(ids: Any, labels: Any) -> Any:
        places = (labels.flatten() == IGNORED).int().argsort(stable=True)[: most + -most % 8]
        return ids, places, labels.flatten()[places]

    return list(itertools.starmap(gather, batches))


def loss_function(form: str, model: Any) -> Callable[..., Any]:
    def stock(ids: Any, labels: Any) -> Any:
        return model(input_ids=ids, labels=labels).loss

    def on_targets(ids: Any, places: Any, labels: Any) -> Any:
        states = model.base_model(input_ids=ids).last_hidden_state.flatten(0, 1)[places]
        logits = model.cls(states) if hasattr(model, "cls") else model.decoder(model.head(states))
        return torch.nn.functional.cross_entropy(logits, labels)

    if form == "tuned":
        return torch.compile(on_targets, mode="reduce-overhead")
    return torch.compile(stock) if form == "compiled" else stock


def train(
    form: str,
    shape: dict[str, Any],
    dump: str,
    rows: int,
    device: str,
    steps: int,
    interval: int,
    log: str,
) -> None:
    """Trains on the rows of `hdf5-loader dump`, and appends the loss to `log` at intervals.

    `form` is eager or compiled, both as `Trainer` runs the model, or tuned: compiled into CUDA
    graphs, with a round vocabulary and the head on the targets only. It creates `log` once it has
    warmed up, and then waits for the end of its input, so that several can compile at once.
    """
    stored = json.loads(Path(dump).read_text())
    ids, labels = (torch.tensor([row[name] for row in stored]) for name in ("input_ids", "labels"))
    # Already on the device, and without an attention mask: both favour the peer.
    batches = list(zip(ids.to(device).split(rows), labels.to(device).split(rows), strict=True))
    if form == "tuned":
        batches = with_targets(batches)
        shape["vocab_size"] += -shape["vocab_size"] % 128
    with torch.device(device):
        model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(**shape, pad_token_id=0))
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4, fused=True)
    loss_of, stream = loss_function(form, model), itertools.cycle(batches)

    def step() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(device, torch.bfloat16):
            loss = loss_of(*next(stream))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    for _ in range(WARMUP_STEPS):
        step().item()
    with open(log, "w", buffering=1) as file:
        sys.stdin.read()
        lines = csv.writer(file)
        lines.writerow(["tokens", "loss"])
        for number in range(1, steps + 1):
            loss = step()
            if number % interval == 0:
                lines.writerow([number * rows * ids.shape[1], loss.item()])
