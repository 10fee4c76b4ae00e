"""Training with PyTorch and Transformers."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import torch
from transformers import AutoConfig, AutoModelForMaskedLM

WARMUP_STEPS = 2


def stored_batches(shards: str, rows: int) -> Iterator[tuple[Any, Any]]:
    """Ids and labels from shards written with `--packing concat --no-gather`."""
    with h5py.File(Path(shards) / "shard-00000.h5") as file:
        for start in range(0, len(file["data"]), rows):
            ids, labels = (file[name][start : start + rows, 0] for name in ("data", "labels"))
            yield torch.tensor(ids).long(), torch.tensor(labels).long()


def target_logits(model: Any, ids: Any, targets: Any, attention_mask: Any = None) -> Any:
    """The tuned pass, for any family: the vocabulary head runs on the targets only."""

    def keep_targets(_module: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[targets]

    with model.base_model.register_forward_hook(keep_targets):
        return model(ids, attention_mask=attention_mask).logits


def loss_on_targets(model: Any, ids: Any, labels: Any) -> Any:
    targets = labels != -100
    return torch.nn.functional.cross_entropy(target_logits(model, ids, targets), labels[targets])


def speed(form: str, shape: dict[str, Any], shards: str, rows: int, steps: int) -> dict[str, float]:
    """`form` is stock, tuned, or bf16, which is tuned under autocast."""
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(**shape)).train()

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


def matmul(
    rows: int, inner: int, columns: int, transposed: str, precision: str
) -> dict[str, float]:
    """GFLOP/s, as the median of 15 matmuls. PyTorch has oneDNN compute those in bf16."""
    randn = partial(torch.randn, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    a = randn(inner, rows).T if transposed == "a" else randn(rows, inner)
    b = randn(columns, inner).T if transposed == "b" else randn(inner, columns)
    out, seconds = randn(rows, columns), []
    for _ in range(15):
        started = time.perf_counter()
        torch.mm(a, b, out=out)
        seconds.append(time.perf_counter() - started)
    return {"gflops": 2e-9 * rows * inner * columns / statistics.median(seconds)}
