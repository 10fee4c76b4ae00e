"""What a trimmed or a new vocabulary does to a pretrained model, on Romanian."""

import lzma
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.commands import ours, peer, run
from bench.downstream import TINY
from bench.harness import XLM_R, alternate, data_file, table
from bench.training import SPEED


def shards(text: Path, tokenizer: Path | str, folder: Path) -> Path:
    run("shard-writer", text, tokenizer=tokenizer, output_dir=folder, packing="concat")
    return folder


def trim(work: Path) -> None:
    text, trimmed = data_file("corpora/romanian-rrt.txt"), work / "trimmed"
    run("vocab-train", text, trim=XLM_R, output_dir=trimmed)

    tokenizers: dict[str, Path | str] = {"XLM-R": XLM_R, "Trimmed": trimmed}

    def rows() -> Iterator[list[str]]:
        for name, tokenizer in tokenizers.items():
            train = partial(
                ours,
                "burn-bert-mlm train",
                model_name_or_path=XLM_R,
                swap_vocabulary=tokenizer == trimmed,
                train_data=shards(text, tokenizer, work / "shards"),
                output_dir=work / "model",
                overwrite_output_dir=True,
                max_steps=3,
            )
            [result] = alternate({name: train}).values()
            tokens = run("vocab-check", work / "model")["targets"][0]["tokens"]
            weights = (work / "model/model.safetensors").stat().st_size / 4e6
            seconds = 8 * 128 / result[SPEED]
            yield [
                name,
                f"{tokens:,}",
                f"{weights:.0f}",
                f"{seconds:.1f}",
                f"{result.peak_mb:,.0f}",
            ]

    header = ["Model", "Tokens", "Million weights", "Seconds a step", "Peak MB"]
    table("Steps of 8 rows of 128 Romanian tokens", header, rows())


def sentences(treebank: Path, path: Path) -> Path:
    with lzma.open(treebank, "rt") as file:
        path.write_text("".join(line[9:] for line in file if line.startswith("# text = ")))
    return path


def swap(work: Path) -> None:
    """Google's tiny English BERT moves to Romanian. It never sees the held-out sentences."""
    train_file, held_out_file = (
        data_file(f"tasks/ud-ro-rrt/{name}.conllu.xz") for name in ("test", "dev")
    )
    text, vocab = sentences(train_file, work / "romanian.txt"), work / "romanian"
    run("vocab-train", text, vocab_size=2000, output_dir=vocab)
    flags = {
        "train_data": shards(text, vocab, work / "train"),
        "eval_data": shards(
            sentences(held_out_file, work / "held-out.txt"), vocab, work / "held-out"
        ),
        "output_dir": work / "model",
        "overwrite_output_dir": True,
        "learning_rate": 1e-3,
        "max_steps": 400,
    }
    peer("training.save_with_random_rows", TINY, vocab, work / "random")
    swapped = {"model_name_or_path": TINY, "swap_vocabulary": True}
    starts: dict[str, dict[str, object]] = {
        "Random rows": {"model_name_or_path": work / "random"},
        "`--swap-vocabulary`": {**swapped},
        "The same, with `--embeddings-only-steps 100`": {**swapped, "embeddings_only_steps": 100},
    }

    def measure(start: dict[str, object], seed: int) -> list[float]:
        report = run("burn-bert-mlm train", seed=seed, **start, **flags)
        tagging = run(
            "burn-bert-mlm finetune",
            model_name_or_path=work / "model",
            train_file=train_file,
            validation_file=held_out_file,
            output_dir=work / "tagger",
            overwrite_output_dir=True,
            learning_rate=1e-3,
            seeds=1,
            seed=seed,
        )
        return [report["before"]["eval_loss"], report["eval_loss"], 100 * tagging["score"]]

    def rows() -> Iterator[list[str]]:
        for name, start in starts.items():
            columns = zip(*(measure(start, seed) for seed in range(3)), strict=True)
            yield [
                name,
                *(f"{statistics.mean(c):.2f} ± {statistics.stdev(c):.2f}" for c in columns),
            ]

    table(
        "A new vocabulary, over three seeds", ["Start", "First loss", "Last loss", "Tags"], rows()
    )
