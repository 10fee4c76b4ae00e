"""Tuned PyTorch in several single-thread processes, with DistributedDataParallel on gloo."""

import os
import tempfile
from typing import Any

import torch
import torch.distributed
from transformers import BertConfig, BertForMaskedLM

from bench.peers.training import loss_on_targets, timed_steps


class Tuned(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, shape: dict[str, int]) -> None:
        super().__init__()
        self.model = BertForMaskedLM(BertConfig(**shape))

    def forward(self, ids: Any, labels: Any) -> Any:
        return loss_on_targets(self.model, ids, labels)


def run_rank(rank: int, ranks: int, folder: str, results: Any, job: tuple[Any, ...]) -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    shape, shards, rows, steps = job
    model = Tuned(shape).train()
    if ranks > 1:
        meeting = f"file://{folder}/meeting"
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    results.put(timed_steps(model, model, shards, rows, steps))
    if ranks > 1:
        torch.distributed.destroy_process_group()


def speed(ranks: int, *job: Any) -> dict[str, float]:
    """Tokens per second of all ranks together. `job` is that of `training.speed`."""
    results = torch.multiprocessing.get_context("fork").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        arguments = (ranks, folder, results, job)
        torch.multiprocessing.start_processes(run_rank, arguments, ranks, start_method="fork")
    return {"train_tokens_per_second": sum(results.get() for _ in range(ranks))}
