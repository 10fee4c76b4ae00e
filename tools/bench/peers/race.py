"""A new ModernBERT with Muon against the clock, in tuned PyTorch."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

from bench.peers.training import loss_on_targets

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
DECAY_SHARE = 0.4


class Muon:
    """`torch.optim.Muon` always iterates in bf16, which many processors only emulate. This one
    takes the run's precision, and scales its updates as `match_rms_adamw` does."""

    def __init__(self, matrices: list[Any], weight_decay: float, dtype: torch.dtype) -> None:
        self.matrices = matrices
        self.momenta = [torch.zeros_like(matrix) for matrix in matrices]
        self.weight_decay = weight_decay
        self.dtype = dtype

    def orthogonalize(self, update: Any) -> Any:
        if update.shape[0] > update.shape[1]:
            return self.orthogonalize(update.T).T
        linear, cubic, quintic = NEWTON_SCHULZ
        update = (update / update.norm().clamp(min=1e-7)).to(self.dtype)
        for _ in range(5):
            gram = update @ update.T
            polynomial = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
            update = update.addmm(polynomial, update, beta=linear)
        return update

    def step(self, rate: float) -> None:
        for matrix, momentum in zip(self.matrices, self.momenta, strict=True):
            momentum.lerp_(matrix.grad, 1 - MOMENTUM)
            update = self.orthogonalize(matrix.grad.lerp(momentum, MOMENTUM))
            weights = matrix.detach().mul_(1 - rate * self.weight_decay)
            weights.sub_(update, alpha=rate * 0.2 * math.sqrt(max(matrix.shape)))


def unmasked_rows(shards: str) -> Any:
    """The full rows of shards written with `--packing concat --no-gather`."""
    with h5py.File(Path(shards) / "shard-00000.h5") as file:
        ids, labels = file["data"][:-1, 0], file["labels"][:-1, 0]
    return torch.tensor(np.where(labels == -100, ids, labels)).long()


def masked_batches(rows: Any, tokenizer: Any, size: int, share: float) -> Iterator[tuple[Any, Any]]:
    """BERT's masks, drawn for a whole batch at once, which Transformers' collator does not do."""
    special = torch.tensor(tokenizer.all_special_ids)
    while True:
        for picks in torch.randperm(len(rows)).split(size):
            originals = rows[picks]
            targets = (torch.rand(originals.shape) < share) & ~torch.isin(originals, special)
            choice = torch.rand(originals.shape)
            ids = originals.masked_fill(targets & (choice < 0.8), tokenizer.mask_token_id)
            ids = torch.where(
                targets & (choice > 0.9), torch.randint_like(ids, len(tokenizer)), ids
            )
            yield ids, originals.masked_fill(~targets, -100)


def train(
    like: str, settings: dict[str, Any], shards: str, seconds: float, precision: str, folder: str
) -> dict[str, float]:
    """Trains the shape of the model in `like`, with the `settings` of its run. The weights start as
    Transformers' do, and the output bias at log-frequencies. Only the steps are timed."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(like)
    model = AutoModelForMaskedLM.from_config(AutoConfig.from_pretrained(like)).train()
    rows = unmasked_rows(shards)
    counts = torch.bincount(rows.flatten(), minlength=len(tokenizer))
    counts[tokenizer.all_special_ids] = 0
    model.decoder.bias.data.copy_(((counts + 1) / (counts + 1).sum()).log())

    embeddings = model.get_input_embeddings().weight
    matrices = [each for each in model.parameters() if each.ndim == 2 and each is not embeddings]
    vectors = [each for each in model.parameters() if each.ndim == 1]
    is_bf16 = precision == "bf16"
    muon = Muon(matrices, settings["weight_decay"], torch.bfloat16 if is_bf16 else torch.float32)
    adamw = torch.optim.AdamW(
        [{"params": [embeddings]}, {"params": vectors, "weight_decay": 0}],
        betas=(settings["adam_beta1"], settings["adam_beta2"]),
        weight_decay=settings["weight_decay"],
        fused=True,
    )

    size, share = settings["global_batch_size"], settings["mlm_probability"]
    batches = masked_batches(rows, tokenizer, size, share)
    tokens, started = 0, time.perf_counter()
    while (done := (time.perf_counter() - started) / seconds) < 1:
        height = min(done / settings["warmup_ratio"], 1, (1 - done) / DECAY_SHARE)
        rate = height * settings["learning_rate"]
        ids, labels = next(batches)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
            loss = loss_on_targets(model, ids, labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings["max_grad_norm"])
        for group in adamw.param_groups:
            group["lr"] = rate
        adamw.step()
        muon.step(rate)
        model.zero_grad()
        tokens += ids.numel()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {"tokens": tokens}
