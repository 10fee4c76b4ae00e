"""Training with PyTorch and Transformers."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import torch
from transformers import BertConfig, BertForMaskedLM

WARMUP_STEPS = 2


def stored_batches(shards: str, rows: int) -> Iterator[tuple[Any, Any]]:
    """Ids and labels from shards written with `--packing concat --no-gather`."""
    with h5py.File(Path(shards) / "shard-00000.h5") as file:
        for start in range(0, len(file["data"]) - rows, rows):
            ids, labels = (file[name][start : start + rows, 0] for name in ("data", "labels"))
            yield torch.tensor(ids).long(), torch.tensor(labels).long()


def loss_on_targets(model: Any, ids: Any, labels: Any) -> Any:
    """The tuned step: the vocabulary head runs on the targets only."""
    states, targets = model.bert(ids).last_hidden_state, labels != -100
    return torch.nn.functional.cross_entropy(model.cls(states[targets]), labels[targets])


def speed(form: str, shape: dict[str, int], shards: str, rows: int, steps: int) -> dict[str, float]:
    """`form` is stock, tuned, or bf16, which is tuned under autocast."""
    model = BertForMaskedLM(BertConfig(**shape)).train()

    def loss(ids: Any, labels: Any) -> Any:
        if form == "stock":
            return model(ids, torch.ones_like(ids), labels=labels).loss
        with torch.autocast("cpu", torch.bfloat16, enabled=form == "bf16"):
            return loss_on_targets(model, ids, labels)

    return {"train_tokens_per_second": timed_steps(model, loss, shards, rows, steps)}


def timed_steps(
    model: Any, loss: Callable[[Any, Any], Any], shards: str, rows: int, steps: int
) -> float:
    """Tokens per second with clipping and fused AdamW, as `Trainer` sets them."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    tokens, seconds, batches = 0, 0.0, stored_batches(shards, rows)
    for step, (ids, labels) in zip(range(WARMUP_STEPS + steps), batches, strict=False):
        started = time.perf_counter()
        loss(ids, labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step >= WARMUP_STEPS:
            tokens, seconds = tokens + ids.numel(), seconds + time.perf_counter() - started
    return tokens / seconds


def matmul(rows: int, inner: int, columns: int, transposed: str) -> dict[str, float]:
    """GFLOP/s, as the median of 15 products."""
    a = torch.randn(inner, rows).T if transposed == "a" else torch.randn(rows, inner)
    b = torch.randn(columns, inner).T if transposed == "b" else torch.randn(inner, columns)
    out, seconds = torch.empty(rows, columns), []
    for _ in range(15):
        started = time.perf_counter()
        torch.mm(a, b, out=out)
        seconds.append(time.perf_counter() - started)
    return {"gflops": 2e-9 * rows * inner * columns / statistics.median(seconds)}


def held_out_loss(folder: str, shards: str) -> dict[str, float]:
    return {"loss": mean_loss(BertForMaskedLM.from_pretrained(folder), shards)}


def mean_loss(model: Any, shards: str) -> float:
    """The loss per target, on shards written with `--packing concat --no-gather`."""
    total, targets = 0.0, 0
    with torch.no_grad():
        for ids, labels in stored_batches(shards, 8):
            count = int((labels != -100).sum())
            total, targets = (
                total + count * loss_on_targets(model, ids, labels).item(),
                targets + count,
            )
    return total / targets
