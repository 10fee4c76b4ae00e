"""sentence-transformers on pairs and on translations, and its scores of any model."""

import json
import lzma
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def texts(lines: Iterable[str]) -> dict[str, str]:
    return {row["_id"]: row["text"] for row in map(json.loads, lines)}


def files(folder: Path, split: str) -> tuple[dict[str, str], dict[str, str], list[list[str]]]:
    """The queries and the passages by id, and the pairs of ids that belong together."""
    queries = texts((folder / f"queries-{split}.jsonl").read_text().splitlines())
    with lzma.open(folder / "corpus.jsonl.xz", "rt") as lines:
        corpus = texts(lines)
    _, *qrels = (folder / f"qrels-{split}.tsv").read_text().splitlines()
    return queries, corpus, [line.split("\t")[:2] for line in qrels]


def judged(folder: Path, split: str) -> list[tuple[str, str]]:
    queries, corpus, pairs = files(folder, split)
    return [(queries[query], corpus[passage]) for query, passage in pairs]


def fit(
    model: Any, rows: Any, loss: Any, folder: str, epochs: int, batch: int, rate: float, bf16: bool
) -> dict[str, float]:
    import sentence_transformers as st

    arguments = st.SentenceTransformerTrainingArguments(
        folder,
        num_train_epochs=epochs,
        per_device_train_batch_size=batch,
        learning_rate=rate,
        warmup_steps=0.1,
        bf16=bf16,
        use_cpu=True,
        save_strategy="no",
        report_to="none",
    )
    trainer = st.SentenceTransformerTrainer(model, arguments, rows, loss=loss)
    started = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - started
    model.save(folder)
    return {"seconds": seconds}


def train(
    name: str, pairs: str, batch: int, rate: float, length: int, bf16: bool, folder: str
) -> dict[str, float]:
    import datasets
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer import losses

    model = st.SentenceTransformer(name)
    model.max_seq_length = length
    rows, loss = datasets.Dataset.from_json(pairs), losses.MultipleNegativesRankingLoss(model)
    return fit(model, rows, loss, folder, 1, batch, rate, bf16)


def teach(
    name: str, layers: int, pairs: str, epochs: int, bf16: bool, folder: str
) -> dict[str, float]:
    """Its recipe for a new language, with the batch and the rate of its example."""
    import datasets
    import sentence_transformers as st
    import torch
    from sentence_transformers.sentence_transformer import losses

    rows = datasets.Dataset.from_json(pairs)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        vectors = st.SentenceTransformer(name).encode(list(rows["source"]))
    student = st.SentenceTransformer(name, config_kwargs={"num_hidden_layers": layers})
    rows = rows.add_column("label", vectors.tolist())
    return fit(student, rows, losses.MSELoss(student), folder, epochs, 64, 2e-5, bf16)


def matched(name: str, pairs: str, bf16: bool) -> float:
    """The share of the targets whose nearest source is their own."""
    import sentence_transformers as st
    import torch

    model = st.SentenceTransformer(name)
    rows = [json.loads(line) for line in Path(pairs).read_text().splitlines()]
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        vectors = [model.encode([row[side] for row in rows]) for side in ("target", "source")]
    nearest = model.similarity(*vectors).argmax(dim=1)
    return float((nearest == torch.arange(len(rows))).float().mean())


def ndcg(name: str, folder: str, bf16: bool) -> float:
    import pytrec_eval
    import sentence_transformers as st
    import torch

    model, (queries, corpus, pairs) = st.SentenceTransformer(name), files(Path(folder), "test")
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        vectors = [model.encode(list(side.values())) for side in (queries, corpus)]
    cosines = model.similarity(*vectors).tolist()
    ranked = {
        q: dict(zip(corpus, row, strict=True)) for q, row in zip(queries, cosines, strict=True)
    }
    qrels: dict[str, dict[str, int]] = {}
    for query, passage in pairs:
        qrels.setdefault(query, {})[passage] = 1
    scores = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(ranked).values()
    return float(sum(score["ndcg_cut_10"] for score in scores) / len(scores))
