"""Models for search: scores, training beside sentence-transformers, and a large corpus."""

import csv
import lzma
import random
from functools import partial
from pathlib import Path

from bench.commands import ours, peer
from bench.corpus import data_file, english
from bench.harness import GOOGLE_TINY, MINILM, alternate, local_model, table
from bench.inference import Row, write
from bench.peers.search import judged
from bench.training import has_bf16

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH, RATE, LENGTH = 32, 5e-5, 256


def covid_qa() -> Path:
    return data_file("tasks/covidqa")


def with_modules(name: str) -> str:
    """A model's local folder, into which `embed` first downloads its pooling."""
    ours("burn-bert-mlm embed", "A text.", model_name_or_path=name)
    return local_model(name)


def quality(work: Path) -> None:
    """Each job has the defaults, and is scored on the test questions. Passages alone
    hold out their own queries, as under the recipe `search`.
    """
    passages = work / "passages.jsonl"
    passages.write_bytes(lzma.decompress((covid_qa() / "corpus.jsonl.xz").read_bytes()))
    alone: dict[str, object] = {"train_file": passages, "test_file": covid_qa()}
    judged_too: dict[str, object] = {"train_file": covid_qa(), "validation_file": covid_qa()}
    jobs = {
        "MiniLM, on the passages alone": alone,
        "MiniLM, with the training questions too": judged_too,
        "Three of its layers, taught by it": alone | {"teacher": MINILM, "keep_layers": 3},
        "MS MARCO's MiniLM reranker": judged_too
        | {"task": "reranking", "model_name_or_path": RERANKER},
    }

    def row(name: str, flags: dict[str, object]) -> list[str]:
        usual = {"task": "embedding", "model_name_or_path": MINILM}
        done = ours(
            "burn-bert-mlm finetune",
            output_dir=work / "model",
            overwrite_output_dir=True,
            **usual | flags,
        )
        tested = done.report["test"] or done.report
        scores = (f"{100 * tested[key]:.1f}" for key in ("before", "score", "bm25"))
        return [name, *scores, f"{done.seconds:.0f}"]

    header = ["Job", "Before", "After", "BM25", "Seconds"]
    table("nDCG@10 on COVID-QA", header, (row(*job) for job in jobs.items()))


def speed(work: Path) -> None:
    """One epoch on the training questions. Our seconds include scoring 100 pairs twice."""
    rows: list[Row] = [{"query": q, "positive": text} for q, text in judged(covid_qa(), "train")]
    pairs, few = write(work / "pairs.jsonl", rows), write(work / "few.jsonl", rows[:100])

    def row(model: str) -> list[str]:
        flags = {"train_file": pairs, "validation_file": few, "output_dir": work / "model"}
        settings = {"learning_rate": RATE, "max_seq_length": LENGTH, "hard_negatives": 0}
        own = partial(
            ours,
            "burn-bert-mlm finetune",
            task="embedding",
            model_name_or_path=with_modules(model),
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


def translations(side: str) -> list[Row]:
    with lzma.open(data_file(f"tasks/parallel/parallel-{side}.csv.xz"), "rt") as file:
        rows = csv.DictReader(file)
        return [{"source": row["ind_text"], "target": row["tgt_text"]} for row in rows]


def parallel(work: Path) -> None:
    """A student of three of the teacher's layers learns Javanese from Indonesian."""
    pairs = write(work / "pairs.jsonl", translations("train"))
    held_out = write(work / "held-out.jsonl", translations("test"))
    teacher, layers, epochs = with_modules(MULTILINGUAL), 3, 2
    done = ours(
        "burn-bert-mlm finetune",
        task="embedding",
        model_name_or_path=teacher,
        teacher=teacher,
        keep_layers=layers,
        train_file=pairs,
        num_train_epochs=epochs,
        output_dir=work / "ours",
    )
    theirs = peer("search.teach", teacher, layers, pairs, epochs, has_bf16(), work / "theirs")
    models: list[tuple[str, Path | str, str]] = [
        ("The teacher", teacher, ""),
        ("Our student", work / "ours", f"{done.seconds:.0f}"),
        ("sentence-transformers' student", work / "theirs", f"{theirs.report['seconds']:.0f}"),
    ]

    def row(name: str, model: Path | str, seconds: str) -> list[str]:
        share = peer("search.matched", model, held_out, has_bf16()).report
        return [name, f"{100 * share:.1f}", seconds]

    header = ["Model", "Translations found first", "Seconds"]
    table("Javanese to Indonesian", header, (row(*model) for model in models))


def scale(work: Path) -> None:
    """The passages are runs of 20 words of the English corpus, and the queries are half of one."""
    words, draw = english(work).read_text().split(), random.Random(0)
    model, folder = local_model(GOOGLE_TINY), work / "beir"
    pairs = write(work / "pairs.jsonl", translations("test")[:64])

    def passage(index: int, length: int) -> Row:
        start = random.Random(index).randrange(len(words) - 20)
        return {"_id": str(index), "text": " ".join(words[start : start + length])}

    def row(size: int) -> list[str]:
        corpus = write(folder / "corpus.jsonl", (passage(index, 20) for index in range(size)))
        asked = draw.sample(range(size), 100)
        write(folder / "queries.jsonl", (passage(index, 10) for index in asked))
        (folder / "qrels").mkdir(exist_ok=True)
        qrels = "".join(f"{index}\t{index}\t1\n" for index in asked)
        (folder / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n" + qrels)
        using = {"model_name_or_path": model, "precision": "bf16" if has_bf16() else "f32"}
        # With --json it would print every vector too.
        files = {"input": corpus, "output": work / f"{size}.npy", "json": False}
        embedded = ours("burn-bert-mlm embed", **files, **using)
        searched = ours(
            "burn-bert-mlm finetune",
            task="embedding",
            train_file=pairs,
            validation_file=folder,
            max_steps=1,
            output_dir=work / f"model-{size}",
            **using,
        )
        costs = (f"{done.seconds:.1f} s, {done.peak_mb:.0f} MB" for done in (embedded, searched))
        return [f"{size:,}", *costs]

    header = ["Passages", "embed", "Two searches by cosine, and BM25"]
    table("A large corpus", header, map(row, [100_000, 1_000_000]))
