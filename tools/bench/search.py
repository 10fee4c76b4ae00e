"""Models for search on COVID-QA, and the speed of training beside sentence-transformers."""

import lzma
from functools import partial
from pathlib import Path

from bench.commands import ours, peer
from bench.corpus import data_file
from bench.harness import GOOGLE_TINY, MINILM, alternate, table
from bench.inference import Row, write
from bench.peers.search import judged
from bench.training import has_bf16

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
BATCH, RATE, LENGTH = 32, 5e-5, 256


def covid_qa() -> Path:
    return data_file("tasks/covidqa")


def quality(work: Path) -> None:
    """Each job has the defaults, and is scored on the test questions."""
    passages = work / "passages.jsonl"
    passages.write_bytes(lzma.decompress((covid_qa() / "corpus.jsonl.xz").read_bytes()))
    jobs: dict[str, dict[str, object]] = {
        "MiniLM, on the passages alone": {"train_file": passages},
        "MiniLM, with the training questions too": {},
        "Three of its layers, taught by it": {
            "train_file": passages,
            "teacher": MINILM,
            "keep_layers": 3,
        },
        "MS MARCO's MiniLM reranker": {"task": "reranking", "model_name_or_path": RERANKER},
    }

    def row(name: str, flags: dict[str, object]) -> list[str]:
        usual = {"task": "embedding", "model_name_or_path": MINILM, "train_file": covid_qa()}
        done = ours(
            "burn-bert-mlm finetune",
            validation_file=covid_qa(),
            output_dir=work / "model",
            overwrite_output_dir=True,
            **usual | flags,
        )
        scores = (f"{100 * done.report[key]:.1f}" for key in ("before", "mean", "bm25"))
        return [name, *scores, f"{done.seconds:.0f}"]

    header = ["Job", "Before", "After", "BM25", "Seconds"]
    table("nDCG@10 on COVID-QA", header, (row(*job) for job in jobs.items()))


def speed(work: Path) -> None:
    """One epoch on the training questions. Our seconds include scoring ten pairs twice."""
    rows: list[Row] = [{"query": q, "positive": text} for q, text in judged(covid_qa(), "train")]
    pairs, few = write(work / "pairs.jsonl", rows), write(work / "few.jsonl", rows[:10])

    def row(model: str) -> list[str]:
        flags = {"train_file": pairs, "validation_file": few, "output_dir": work / "model"}
        settings = {"learning_rate": RATE, "max_seq_length": LENGTH, "hard_negatives": 0}
        own = partial(
            ours,
            "burn-bert-mlm finetune",
            task="embedding",
            model_name_or_path=model,
            overwrite_output_dir=True,
            per_device_train_batch_size=BATCH,
            num_train_epochs=1,
            **flags,
            **settings,
        )
        job = (model, pairs, BATCH, RATE, LENGTH, has_bf16(), work / "theirs")
        results = alternate({"ours": own, "theirs": partial(peer, "search.train", *job)})
        seconds, theirs = results["ours"].seconds, results["theirs"]["seconds"]
        folders = (work / "model", work / "theirs")
        scores = (peer("search.ndcg", folder, covid_qa(), has_bf16()).report for folder in folders)
        times = [f"{seconds:.1f}", f"{theirs:.1f} ({theirs / seconds:.1f}×)"]
        return [model, *times, *(f"{100 * score:.1f}" for score in scores)]

    header = ["Model", "Our seconds", "sentence-transformers'", "Our nDCG@10", "Theirs"]
    table("Training an embedding model", header, map(row, [GOOGLE_TINY, MINILM]))
