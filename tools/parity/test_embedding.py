"""Vectors, losses and exports against sentence-transformers, and metrics against trec_eval."""

import json
import math
import re
from collections import Counter

import labelled
import numpy as np
import pyarrow.parquet
import pytest
import pytrec_eval
import torch
from bench.commands import logged, run
from bench.harness import MINILM
from labelled import write_lines, write_rows
from reference import random_model, randomize_classifier
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules
from transformers import AutoModel, BertForSequenceClassification, get_scheduler

TEXTS = ["The Owl lives in the barn.", "", " Ünïcödé, 漢字 ", "river " * 600]
STEPS, ROWS, RATE = 10, 4, 1e-3


def embed(model, *texts, **flags):
    report = run("burn-bert-mlm embed", *texts, model_name_or_path=model, **flags)
    return np.array([row["embedding"] for row in report])


def embedder(vocab, folder, *later, **pooling):
    """Saves and returns a random model, in the newer layout."""
    random_model(vocab, folder / "encoder")
    encoder = modules.Transformer(str(folder / "encoder"), max_seq_length=40, do_lower_case=True)
    parts = [encoder, modules.Pooling(51, **pooling), *later]
    model = SentenceTransformer(modules=parts, prompts={"query": "find: ", "document": "the "})
    model.save(str(folder / "start"))
    return model


def finetune(folder, rows, **flags):
    file = write_rows(folder / "train.jsonl", rows)
    flags = {"task": "embedding", "train_file": file, "validation_file": file} | flags
    flags = {"learning_rate": RATE, "per_device_train_batch_size": ROWS, "max_steps": STEPS} | flags
    paths = {"model_name_or_path": folder / "start", "output_dir": folder / "ours"}
    same_steps = {"precision": "f32", "no_shuffle": True, "logging_steps": 1}
    return run("burn-bert-mlm finetune", **paths, **same_steps, **flags)


def assert_same_steps(folder, model, loss_of, embedding_rate_factor=1):
    """Trains `model` as `finetune` does. `loss_of` gets the slice of a step's rows."""
    factors = {"word_embeddings": embedding_rate_factor}
    groups = [
        {"params": weight, "lr": RATE * factors.get(name.split(".")[-2], 1)}
        for name, weight in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0)
    schedule, found, norms = get_scheduler("linear", optimizer, 1, STEPS), [], []
    for step in range(STEPS):
        loss = loss_of(slice(step % 3 * ROWS, (step % 3 + 1) * ROWS))
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item())
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        found.append(loss.item())
    ours = logged(folder / "ours/trials/rate-1e-3-seed-42", "loss", "grad_norm")
    assert ours == pytest.approx(found + norms, rel=2e-3, abs=2e-5)


def card_score(folder):
    snippet = (folder / "README.md").read_text().split("```python\n")[1].split("```")[0]
    names = {}
    exec(snippet.replace('"."', json.dumps(str(folder))), names)
    return names["score"]


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        (MINILM, ""),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", ""),
        ("intfloat/e5-small-v2", "query: "),
    ],
)
def test_published_models(name, prompt):
    expected = SentenceTransformer(name).encode(TEXTS, prompt=prompt)
    np.testing.assert_allclose(embed(name, *TEXTS, prompt=prompt), expected, atol=1e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_dense_modules_and_each_kind_of_file(vocab, tmp_path, include_prompt):
    modes = modules.Pooling.POOLING_MODES[::-1]
    later = [modules.Dense(6 * 51, 30), modules.Normalize()]
    later += [modules.Dense(30, 9, bias=False, activation_function=torch.nn.ReLU())]
    model = embedder(vocab, tmp_path, *later, pooling_mode=modes, include_prompt=include_prompt)
    # More rows than one chunk holds.
    texts = TEXTS + [f"The {index} owls" for index in range(1100)]
    source = write_rows(
        tmp_path / "in.jsonl", ({"_id": at, "text": t} for at, t in enumerate(texts))
    )
    expected = model.encode(texts, prompt_name="query")
    readers = {
        "npy": np.load,
        "jsonl": lambda path: [json.loads(line)["embedding"] for line in path.open()],
        "parquet": lambda path: pyarrow.parquet.read_table(path)["embedding"].to_pylist(),
    }
    for extension, read in readers.items():
        path = tmp_path / f"out.{extension}"
        embed(tmp_path / "start", input=source, output=path, prompt_name="query", threads=1)
        np.testing.assert_allclose(read(path), expected, atol=1e-5)
    last = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()[-1]
    assert [last["line"], last["id"], last["text"]] == [1104, "1103", texts[-1]]


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("kind", ["pairs", "triplets", "scores", "teacher"])
def test_ten_steps_of_each_loss(vocab, tmp_path, kind, passes):
    dense = modules.Dense(51, 20).requires_grad_(False)
    later = {"triplets": [dense, modules.Normalize()], "teacher": [modules.Normalize()]}
    pooling = "cls" if kind == "pairs" else "mean"
    model = embedder(vocab, tmp_path, *later.get(kind, []), pooling_mode=pooling)
    rows = list(labelled.triplets(3 * ROWS))
    queries, positives = ([row[key] for row in rows] for key in ("query", "positive"))
    prompts, labels = ["find: ", "the ", "the ", "the "], torch.zeros(len(rows))
    columns, loss = [queries, positives], losses.MultipleNegativesRankingLoss(model)
    flags = {"per_device_train_batch_size": ROWS // passes, "gradient_accumulation_steps": passes}
    if kind == "pairs":
        flags |= {"hard_negatives": 0, "matryoshka_dims": "7,20"}
        loss = losses.MatryoshkaLoss(model, loss, [51, 20, 7])
    elif kind == "triplets":
        flags |= {"hard_negatives": 2, "embedding_rate_factor": 5}
        columns += zip(*(row["negatives"] for row in rows), strict=True)
    elif kind == "scores":
        labels = torch.arange(len(rows)) % 3 / 2
        scored = zip(queries, positives, labels.tolist(), strict=True)
        rows = [{"sentence1": a, "sentence2": b, "score": score} for a, b, score in scored]
        prompts, loss = ["find: "] * 2, losses.CoSENTLoss(model)
    else:
        teacher = embedder(vocab, tmp_path / "teacher", modules.Dense(51, 51), modules.Normalize())
        flags |= {"teacher": tmp_path / "teacher/start"}
        pairs = list(zip(queries, positives, strict=True))[: len(rows) // 2]
        rows = [{"source": source, "target": target} for source, target in pairs]
        sources = [source for source, _ in pairs]
        labels = torch.tensor(teacher.encode_query(sources)).repeat_interleave(2, 0)
        # A translation and its source get one prompt.
        columns, loss = [[text for pair in pairs for text in pair]], losses.MSELoss(model)
    report = finetune(tmp_path, rows, **flags)

    def loss_of(step):
        each = zip(columns, prompts, strict=False)
        inputs = [model.preprocess(list(texts[step]), prompt=prompt) for texts, prompt in each]
        return loss(inputs, labels[step])

    untrained = model.encode(TEXTS)
    assert_same_steps(tmp_path, model, loss_of, flags.get("embedding_rate_factor", 1))
    is_worse = report["mean"] < report["before"]
    assert report["exported"]["step"] == (0 if is_worse else None)
    exported = SentenceTransformer(str(tmp_path / "ours")).encode(TEXTS)
    np.testing.assert_allclose(exported, untrained if is_worse else model.encode(TEXTS), atol=1e-3)
    np.testing.assert_allclose(embed(tmp_path / "ours", *TEXTS), exported, atol=1e-5)
    if kind == "scores":
        vectors = [model.encode_query(texts) for texts in columns]
        correlation = spearmanr(model.similarity_pairwise(*vectors), labels).statistic
        assert report["metric"] == "spearman" and report["mean"] == pytest.approx(correlation)


def test_an_embedding_model_keeps_layers_from_all_depths(tmp_path):
    model = SentenceTransformer(MINILM)
    model.save(str(tmp_path / "start"))
    finetune(
        tmp_path, list(labelled.triplets(ROWS)), keep_layers=3, max_steps=1, learning_rate=1e-12
    )
    encoder = model[0].auto_model.encoder
    encoder.layer = torch.nn.ModuleList(encoder.layer[index] for index in (0, 2, 5))
    np.testing.assert_allclose(embed(tmp_path / "ours", *TEXTS), model.encode(TEXTS), atol=1e-5)


def test_ten_steps_of_a_reranker_that_keeps_its_head(vocab, tmp_path):
    def with_one_score(config):
        config.num_labels = 1
        return randomize_classifier(BertForSequenceClassification(config))

    model = random_model(vocab, tmp_path / "start", with_one_score).eval()
    tokenizer = CrossEncoder(str(tmp_path / "start")).tokenizer
    rows = list(labelled.triplets(3 * ROWS))
    report = finetune(tmp_path, rows, task="reranking", hard_negatives=2)

    def scores(rows):
        pairs = [(row["query"], t) for row in rows for t in [row["positive"], *row["negatives"]]]
        inputs = tokenizer(pairs, padding=True, truncation=True, max_length=43, return_tensors="pt")
        return model(**inputs).logits.view(len(rows), 3)

    assert_same_steps(tmp_path, model, lambda step: -scores(rows[step]).log_softmax(1)[:, 0].mean())
    assert report["mean"] > report["before"]
    found = card_score(tmp_path / "ours")(rows[0]["query"], rows[0]["negatives"])
    # A softmax ignores the last bias, so its gradient is rounding noise, which Adam scales up.
    exported = BertForSequenceClassification.from_pretrained(tmp_path / "ours")
    expected = scores(rows)[0, 1:] - model.classifier.bias + exported.classifier.bias
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)


def bm25(query, passages):
    counts = [Counter(re.findall(r"\w+", text.lower())) for text in passages]
    mean_length = sum(own.total() for own in counts) / len(counts)
    scores = np.zeros(len(counts))
    for word in re.findall(r"\w+", query.lower()):
        having = sum(word in own for own in counts)
        rarity = math.log(1 + (len(counts) - having + 0.5) / (having + 0.5))
        for place, own in enumerate(counts):
            half_way = 1.2 * (0.25 + 0.75 * own.total() / mean_length)
            scores[place] += rarity * own[word] / (own[word] + half_way)
    return scores


def test_a_plain_encoder_on_a_beir_folder_has_the_scores_of_trec_eval(vocab, tmp_path):
    random_model(vocab, tmp_path / "start")
    rows = list(labelled.triplets(40))
    bodies = [text for row in rows for text in [row["positive"], *row["negatives"]]]
    corpus = [{"_id": f"d{at}", "title": "Owl"[: at % 4], "text": t} for at, t in enumerate(bodies)]
    queries = {f"q{at}": row["query"] for at, row in enumerate(rows)}
    qrels = {
        query: {f"d{3 * at}": 2, f"d{3 * at + 1}": at % 2, f"d{3 * at + 5}": 3 * (at % 3)}
        for at, query in enumerate(queries)
    }
    (tmp_path / "beir/qrels").mkdir(parents=True)
    write_rows(tmp_path / "beir/corpus.jsonl", corpus)
    write_rows(tmp_path / "beir/queries.jsonl", ({"_id": k, "text": t} for k, t in queries.items()))
    lines = [f"{q}\t{d}\t{grade}" for q, grades in qrels.items() for d, grade in grades.items()]
    write_lines(tmp_path / "beir/qrels/test.tsv", ["query-id\tcorpus-id\tscore", *lines])
    report = finetune(tmp_path, rows, validation_file=tmp_path / "beir", max_steps=20)
    passages = [f"{row['title']} {row['text']}".strip() for row in corpus]

    def measured(score, depth=100):
        ranked = {}
        for query, text in queries.items():
            scores = [round(float(value), 6) for value in score(text, passages)]
            best = sorted(zip(scores, (row["_id"] for row in corpus), strict=True), reverse=True)
            ranked[query] = {passage: value for value, passage in best[:depth] if value}
        names = {"ndcg_cut.10", "recip_rank", "recall.1,10,100"}
        results = pytrec_eval.RelevanceEvaluator(qrels, names).evaluate(ranked).values()
        return {key: np.mean([own[key] for own in results]) for key in next(iter(results))}

    assert report["bm25"] == pytest.approx(measured(bm25)["ndcg_cut_10"])
    # In the rotations of an order, each passage has each place once.
    rotations = [np.roll(np.arange(len(corpus)) + 1, by) for by in range(len(corpus))]
    by_chance = [measured(lambda *_, own=own: own)["ndcg_cut_10"] for own in rotations]
    assert report["baseline"] == pytest.approx(np.mean(by_chance))
    model = SentenceTransformer(str(tmp_path / "ours"))
    vectors = model.encode_document(passages)

    def cosines(query, _):
        return model.similarity(model.encode_query([query]), vectors)[0]

    found, expected = report["exported"]["validation"], measured(cosines)
    assert found["mrr_at_10"] == pytest.approx(measured(cosines, 10)["recip_rank"])
    assert found["ndcg_at_10"] == found["score"] == pytest.approx(expected["ndcg_cut_10"])
    for depth in (1, 10, 100):
        assert found[f"recall_at_{depth}"] == pytest.approx(expected[f"recall_{depth}"])
    by_card = card_score(tmp_path / "ours")(queries["q0"], passages)
    np.testing.assert_allclose(by_card, cosines(queries["q0"], None), atol=1e-5)
    _, loading = AutoModel.from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not loading["unexpected_keys"] and all(
        "pooler" in key for key in loading["missing_keys"]
    )
