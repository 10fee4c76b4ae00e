"""PyTorch under autocast. Needs no more than PyTorch and Transformers."""

import csv
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask
from transformers import AutoConfig, AutoModelForMaskedLM

IGNORED = -100
WARMUP_STEPS = 3


def with_targets(batches: list[Any]) -> list[Any]:
    """Ids, the targets' places and their labels. All batches get as many, so one graph serves."""
    most = max(int((labels != IGNORED).sum()) for _, labels in batches)

    def gather(ids: Any, labels: Any) -> Any:
        places = (labels.flatten() == IGNORED).int().argsort(stable=True)[: most + -most % 8]
        return ids, places, labels.flatten()[places]

    return list(itertools.starmap(gather, batches))


def tuned_loss(model: Any, length: int) -> Callable[..., Any]:
    """Masks are made once or left out, since they keep attention from its fastest kernels."""
    base = model.base_model

    def is_near(_row: Any, _head: Any, query: Any, key: Any) -> Any:
        return (query - key).abs() <= model.config.local_attention // 2

    def bert(ids: Any, places: Any) -> Any:
        states = base.encoder(base.embeddings(input_ids=ids)).last_hidden_state
        return model.cls(states.flatten(0, 1)[places])

    def modernbert(ids: Any, places: Any) -> Any:
        states = base(input_ids=ids, attention_mask=masks).last_hidden_state
        return model.decoder(model.head(states.flatten(0, 1)[places]))

    logits = bert
    if model.config.model_type == "modernbert":
        logits, masks = modernbert, None
        # On an H100 this beats cuDNN and FlashAttention, which need a dense mask for the window.
        if model.device.type == "cuda":
            model.set_attn_implementation("flex_attention")
            window = create_block_mask(is_near, None, None, length, length, model.device)
            masks = {"full_attention": None, "sliding_attention": window}
    return lambda ids, places, labels: torch.nn.functional.cross_entropy(
        logits(ids, places), labels
    )


def as_cuda_graph(step: Callable[..., Any], batch: Any) -> Callable[..., Any]:
    """Records a whole step, after which the host has only one launch to make."""
    inputs = [tensor.clone() for tensor in batch]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARMUP_STEPS):
            step(*inputs)
    with torch.cuda.graph(graph, stream=stream):
        loss = step(*inputs)

    def replay(*tensors: Any) -> Any:
        for own, tensor in zip(inputs, tensors, strict=True):
            own.copy_(tensor)
        graph.replay()
        return loss

    return replay


def train(
    form: str,
    precision: str,
    shape: dict[str, Any],
    data: str,
    rows: int,
    device: str,
    rate: float,
    steps: int,
    interval: int,
    log: str,
) -> None:
    """Trains on the ids and labels in a JSON file, and appends the loss to `log` at intervals.

    `form` is eager or compiled, both as `Trainer` runs the model, or tuned: compiled and recorded
    as a CUDA graph, with a round vocabulary and the head on the targets only. It creates `log` once
    it has warmed up, and then waits for the end of its input, so that several can compile at once.
    """
    stored = json.loads(Path(data).read_text())
    # Already on the device, and without an attention mask: both favour the peer.
    ids, labels = (torch.tensor(stored[name], device=device) for name in ("input_ids", "labels"))
    batches = list(zip(ids.split(rows), labels.split(rows), strict=True))[: len(ids) // rows]
    is_tuned = form == "tuned"
    if is_tuned:
        batches = with_targets(batches)
        shape["vocab_size"] += -shape["vocab_size"] % 128
    with torch.device(device):
        model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(**shape, pad_token_id=0))
    is_graph = is_tuned and device == "cuda"
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, fused=True, capturable=is_graph)

    def stock_loss(ids: Any, labels: Any) -> Any:
        return model(input_ids=ids, labels=labels).loss

    loss_of: Any = tuned_loss(model, ids.shape[1]) if is_tuned else stock_loss
    if form != "eager":
        loss_of = torch.compile(loss_of)

    scaler = torch.amp.GradScaler(device, enabled=precision == "fp16")

    def plain_step(*batch: Any) -> Any:
        with torch.autocast(device, torch.float16 if precision == "fp16" else torch.bfloat16):
            loss = loss_of(*batch)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss.detach()

    step = as_cuda_graph(plain_step, batches[0]) if is_graph else plain_step
    stream = itertools.cycle(batches)
    for _ in range(WARMUP_STEPS):
        step(*next(stream)).item()
    with open(log, "w", buffering=1) as file:
        sys.stdin.read()
        lines = csv.writer(file)
        lines.writerow(["tokens", "loss"])
        for number in range(1, steps + 1):
            loss = step(*next(stream))
            if number % interval == 0:
                lines.writerow([number * rows * ids.shape[1], loss.item()])
