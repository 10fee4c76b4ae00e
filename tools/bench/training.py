"""Tokens per second in training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.commands import ROOT, Measured, argv, measure, ours, peer, run
from bench.harness import GOOGLE, alternate, table

SPEED = "train_tokens_per_second"
VOCABULARY = 30522


@dataclass
class Shape:
    name: str
    hidden: int
    layers: int
    heads: int
    intermediate: int
    rows: int
    steps: int
    length: int = 128

    def config(self) -> dict[str, int]:
        return {
            "hidden_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "intermediate_size": self.intermediate,
        }

    def flop_per_token(self) -> float:
        """In the matrix products of tuned PyTorch's forward and backward passes."""
        layer = self.hidden * (4 * self.hidden + 2 * self.intermediate + 2 * self.length)
        return 6 * (self.layers * layer + 0.15 * self.hidden * (self.hidden + VOCABULARY))


TINY = Shape("tiny", 128, 2, 2, 512, rows=32, steps=6)
SCRATCH = Shape("256/4/8, intermediate 3072", 256, 4, 8, 3072, rows=8, steps=8)
BASE = Shape("base", 768, 12, 12, 3072, rows=8, steps=3)


def shards(work: Path, length: int) -> Path:
    """Full rows, with a label under every token so that the peers can read them too."""
    folder, text = work / f"rows-of-{length}", work / "long-lines.txt"
    # Long documents, so that few tokens are special and 15% of all are targets.
    text.write_text((ROOT / "fixtures/corpus.txt").read_text().replace("\n", " ") * 2)
    run(
        "shard-writer",
        text,
        tokenizer=GOOGLE,
        output_dir=folder,
        packing="concat",
        no_gather=True,
        max_seq_length=length,
    )
    return folder


def train(work: Path, shape: Shape, **flags: object) -> Measured:
    """Our figure includes the first steps, which the peers' leaves out."""
    return measure(command(work, shape, **flags))


def command(work: Path, shape: Shape, **flags: object) -> list[str]:
    return argv(
        "burn-bert-mlm train",
        train_data=shards(work, shape.length),
        output_dir=work / "model",
        overwrite_output_dir=True,
        masking="stored",
        dropout=0.1,
        optim="adamw",
        init="normal",
        learning_rate=1e-4,
        per_device_train_batch_size=shape.rows,
        max_steps=2 * shape.steps,
        **shape.config(),
        **flags,
    )


def has_bf16() -> bool:
    """Without these instructions PyTorch emulates bf16, and is slower than in f32."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return any(flag in flags for flag in ("avx512_bf16", "amx_bf16", "bf16"))


def step(shapes: list[Shape], work: Path) -> None:
    forms = {"stock": "Transformers", "tuned": "Tuned PyTorch"}
    if has_bf16():
        forms["bf16"] = "Tuned PyTorch, bf16"

    def rows() -> Iterator[list[str]]:
        for shape in shapes:
            job = (shape.config(), shards(work, shape.length), shape.rows, shape.steps)
            peers = {form: partial(peer, "training.speed", form, *job) for form in forms}
            results = alternate({"ours": partial(train, work, shape), **peers})
            speed, *theirs = (result[SPEED] for result in results.values())
            yield [
                f"{shape.name}, batch {shape.rows}",
                f"{speed:,.0f}",
                *(f"{own:,.0f} ({speed / own:.2f}×)" for own in theirs),
                " / ".join(f"{result.peak_mb:,.0f}" for result in results.values()),
            ]

    table("Training, in tokens per second", ["Shape", "Ours", *forms.values(), "Peak MB"], rows())


def matmul(work: Path) -> None:
    """The three products of a linear layer, for the feed-forward layers and the decoder."""

    def rows() -> Iterator[list[str]]:
        for tokens, inputs, outputs in [
            (4096, 128, 512),
            (1024, 256, 3072),
            (154, 256, VOCABULARY),
        ]:
            for job in [
                (tokens, inputs, outputs, "b"),
                (tokens, outputs, inputs, "neither"),
                (outputs, tokens, inputs, "a"),
            ]:
                results = alternate(
                    {
                        "rust": partial(ours, "bertsmith-dev matmul", *job),
                        "torch": partial(peer, "training.matmul", *job),
                    }
                )
                rates = [
                    *(results["rust"][name] for name in ("ours", "gemm", "matrixmultiply")),
                    results["torch"]["gflops"],
                ]
                yield [" × ".join(map(str, job[:3])), job[3], *(f"{rate:.0f}" for rate in rates)]

    table(
        "Matrix products, in GFLOP/s",
        ["Size", "Transposed", "Ours", "`gemm`", "`matrixmultiply`", "PyTorch"],
        rows(),
    )
