"""Tokens per second in training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.commands import ROOT, argv, measure, ours, peer
from bench.corpus import full_rows
from bench.gpu.speed import Model
from bench.harness import GOOGLE, Results, alternate, table

SPEED = "train_tokens_per_second"
VOCABULARY = 30522
TARGET_SHARE = 0.15
ROW_LENGTH = 128


@dataclass(frozen=True, kw_only=True)
class Job(Model):
    """A model, with its batch size and the number of steps that the peers time."""

    rows: int
    steps: int

    def flop_per_token(self, last_layer_share: float = 1) -> float:
        """Counts the matmuls of the forward and the backward pass.

        After its attention, our last layer runs only on the share of tokens that are targets.
        """
        attention = self.hidden * (3 * self.hidden + 2 * ROW_LENGTH)
        matrices = 2 if self.model_type == "bert" else 3
        rest = self.hidden * (self.hidden + matrices * self.intermediate)
        head = TARGET_SHARE * self.hidden * (self.hidden + VOCABULARY)
        return 6 * (self.layers * attention + (self.layers - 1 + last_layer_share) * rest + head)


TINY = Job("tiny", 128, 2, 2, 512, rows=32, steps=6)
SCRATCH = Job("256/4/8, intermediate 3072", 256, 4, 8, 3072, rows=8, steps=8)
BASE = Job("base", 768, 12, 12, 3072, rows=8, steps=3)
MODERN_TINY = Job("ModernBERT, tiny", 128, 2, 2, 192, rows=32, steps=6, model_type="modernbert")
MODERN_BASE = Job("ModernBERT-base", 768, 22, 12, 1152, rows=8, steps=2, model_type="modernbert")
# The size at which a library comes closest to the processor's limit.
LARGE_MATMUL = (2048, 2048, 2048, "neither")
# Tokens, inputs and outputs: tiny's and base's feed-forward layers, and a decoder.
LINEAR_LAYERS = [(4096, 128, 512), (1024, 768, 3072), (154, 256, VOCABULARY)]
# The peers' ModernBERT would otherwise have the ids of its own vocabulary.
PEER_CONFIG = {"vocab_size": VOCABULARY, "pad_token_id": 0}


def shards(work: Path) -> Path:
    # Long documents, so that few tokens are special and 15% of all are targets.
    text = work / "long-lines.txt"
    text.write_text((ROOT / "fixtures/corpus.txt").read_text().replace("\n", " ") * 2)
    return full_rows(text, GOOGLE, work / "shards", max_seq_length=ROW_LENGTH)


def command(work: Path, job: Job, precision: str = "f32", **flags: object) -> list[str]:
    """Our run. Its speed includes the first steps, which the peers' leaves out."""
    return argv(
        "burn-bert-mlm train",
        train_data=shards(work),
        output_dir=work / "model",
        overwrite_output_dir=True,
        precision=precision,
        masking="stored",
        dropout=0.1 if job.model_type == "bert" else 0,
        optim="adamw",
        init="normal",
        learning_rate=1e-4,
        per_device_train_batch_size=job.rows,
        max_steps=2 * job.steps,
        **job.shape(),
        **flags,
    )


def has_bf16() -> bool:
    """Without these instructions PyTorch emulates bf16, and is slower than in f32."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return any(flag in flags for flag in ("avx512_bf16", "amx_bf16", "bf16"))


def step(jobs: list[Job], work: Path) -> None:
    def contest(job: Job) -> dict[str, Results]:
        peer_job = (job.shape() | PEER_CONFIG, shards(work), job.rows, job.steps)
        contenders = {
            "ours": partial(measure, command(work, job)),
            "stock": partial(peer, "training.speed", "stock", *peer_job),
            "tuned": partial(peer, "training.speed", "tuned", *peer_job),
        }
        if has_bf16():
            contenders |= {
                "ours in bf16": partial(measure, command(work, job, "bf16")),
                "tuned in bf16": partial(peer, "training.speed", "bf16", *peer_job),
                "matmul in f32": partial(peer, "training.matmul", *LARGE_MATMUL, "f32"),
                "matmul in bf16": partial(peer, "training.matmul", *LARGE_MATMUL, "bf16"),
            }
        return alternate(contenders)

    def row(job: Job, results: list[Results]) -> list[str]:
        speed, *theirs = (result[SPEED] for result in results)
        return [
            f"{job.name}, batch {job.rows}",
            f"{speed:,.0f}",
            *(f"{rate:,.0f} ({speed / rate:.2f}×)" for rate in theirs),
            " / ".join(f"{result.peak_mb:,.0f}" for result in results),
        ]

    def bf16_row(job: Job, results: dict[str, Results]) -> list[str]:
        mixed, theirs = results["ours in bf16"], results["tuned in bf16"]
        # Without AMX, Intel's processors multiply faster in f32.
        matmuls = results["matmul in f32"].rounds + results["matmul in bf16"].rounds
        best = max(done.report["gflops"] for done in matmuls)
        flops = [
            mixed[SPEED] * job.flop_per_token(TARGET_SHARE),
            theirs[SPEED] * job.flop_per_token(),
        ]
        shares = " / ".join(f"{rate / best / 1e9:.0%}" for rate in flops)
        return [*row(job, [mixed, results["ours"], theirs]), f"{shares} of {best:.0f}"]

    contests = [(job, contest(job)) for job in jobs]
    table(
        "Training in f32, in tokens per second",
        ["Shape", "Ours", "Transformers", "Tuned PyTorch", "Peak MB"],
        (row(job, [done["ours"], done["stock"], done["tuned"]]) for job, done in contests),
    )
    if has_bf16():
        table(
            "Training in bf16, in tokens per second",
            ["Shape", "Ours", "Ours in f32", "Tuned PyTorch", "Peak MB", "Shares of GFLOP/s"],
            (bf16_row(job, results) for job, results in contests),
        )


def matmul(work: Path) -> None:
    """The three matmuls of a linear layer: one forwards and two backwards."""
    columns = {
        "Ours": ("rust", "ours"),
        "`gemm`": ("rust", "gemm"),
        "`matrixmultiply`": ("rust", "matrixmultiply"),
        "PyTorch": ("f32", "gflops"),
    }
    if has_bf16():
        columns |= {"Ours, bf16": ("rust", "ours_bf16"), "oneDNN, bf16": ("bf16", "gflops")}

    def row(*job: object) -> list[str]:
        contenders = {"rust": partial(ours, "bertsmith-dev matmul", *job)}
        for precision in ["f32", "bf16"] if has_bf16() else ["f32"]:
            contenders[precision] = partial(peer, "training.matmul", *job, precision)
        results = alternate(contenders)
        rates = (results[name][key] for name, key in columns.values())
        return [" × ".join(map(str, job[:3])), str(job[3]), *(f"{rate:.0f}" for rate in rates)]

    def rows() -> Iterator[list[str]]:
        for tokens, inputs, outputs in LINEAR_LAYERS:
            yield row(tokens, inputs, outputs, "b")
            yield row(tokens, outputs, inputs, "neither")
            yield row(outputs, tokens, inputs, "a")

    table("Matrix products, in GFLOP/s", ["Size", "Transposed", *columns], rows())
