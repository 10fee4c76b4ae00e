"""Multi-label classification against Transformers and scikit-learn."""

import json

import labelled
import pytest
import torch
from bench.commands import run
from reference import random_model
from sklearn import metrics
from test_model import logged
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_scheduler, pipeline

# Out of order, since a head that is kept keeps its own.
LABELS = ["long", "even", "has e", "rare"]


def write(folder, side, count):
    """Each text has those labels that hold for it, which may be none."""
    rows = []
    for record in labelled.records("texts", side, count):
        text = record["text"]
        holds = [len(text) > 30, len(text.split()) % 2 == 0, "e " in text[-12:], len(text) % 7 == 0]
        labels = [label for label, is_held in zip(LABELS, holds, strict=True) if is_held]
        rows.append({"text": text, "labels": labels})
    assert {len(row["labels"]) for row in rows} >= {0, 1, 2}
    (folder / f"{side}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def batch(tokenizer, rows, labels):
    inputs = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
    answers = [[float(label in row["labels"]) for label in labels] for row in rows]
    return {**inputs, "labels": torch.tensor(answers)}


def finetune(folder, **flags):
    """Returns the report, and the export as Transformers loads it."""
    report = run(
        "burn-bert-mlm finetune",
        task="multi-label",
        model_name_or_path=folder / "start",
        train_file=folder / "train.jsonl",
        validation_file=folder / "validation.jsonl",
        output_dir=folder / "ours",
        precision="f32",
        seeds=1,
        learning_rate=1e-3,
        per_device_train_batch_size=6,
        **flags,
    )
    model, loading = AutoModelForSequenceClassification.from_pretrained(
        folder / "ours", output_loading_info=True
    )
    assert not any(loading.values())
    assert model.config.problem_type == "multi_label_classification"
    return report, model


@pytest.mark.parametrize("is_plain", [True, False])
def test_ten_steps(vocab, tmp_path, is_plain):
    """By default a row weighs the fourth root of the odds against a label that it has."""
    start = tmp_path / "start"
    random_model(vocab, start)
    model = AutoModelForSequenceClassification.from_pretrained(
        start, id2label=dict(enumerate(LABELS)), problem_type="multi_label_classification"
    )
    model.classifier.weight.data.normal_(0, 0.3)
    model.save_pretrained(start)
    tokenizer, train = AutoTokenizer.from_pretrained(start), write(tmp_path, "train", 57)
    write(tmp_path, "validation", 60)
    _, ours = finetune(
        tmp_path, no_shuffle=True, logging_steps=1, num_train_epochs=1, no_balancing=is_plain
    )
    shares = (batch(tokenizer, train, LABELS)["labels"].sum(0) + 0.5) / (len(train) + 1)
    weighted = torch.nn.BCEWithLogitsLoss(pos_weight=((1 / shares - 1) ** 0.25).clamp(min=1))

    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0)
    schedule, losses, norms = get_scheduler("linear", optimizer, 1, 10), [], []
    for first in range(0, 57, 6):
        inputs = batch(tokenizer, train[first : first + 6], LABELS)
        output = model(**inputs)
        loss = output.loss if is_plain else weighted(output.logits, inputs["labels"])
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    log = tmp_path / "ours/trials/rate-1e-3-seed-42"
    assert logged(log, "loss") == pytest.approx(losses, abs=1e-4)
    assert logged(log, "grad_norm") == pytest.approx(norms, rel=1e-3)
    inputs = batch(tokenizer, train, LABELS)
    # The tuned thresholds move each label's logits alike.
    moved = ours(**inputs).logits - model(**inputs).logits
    expected = torch.zeros_like(moved) if is_plain else moved[:1].expand_as(moved)
    torch.testing.assert_close(moved, expected, rtol=0, atol=1e-3)


def test_metrics_and_the_pipelines_answers(vocab, tmp_path):
    random_model(vocab, tmp_path / "start")
    write(tmp_path, "train", 200)
    rows = write(tmp_path, "validation", 150)
    report, model = finetune(tmp_path, max_steps=60)
    labels = [model.config.id2label[at] for at in range(len(LABELS))]
    inputs = batch(AutoTokenizer.from_pretrained(tmp_path / "ours"), rows, labels)
    expected, predicted = inputs["labels"].numpy(), (model(**inputs).logits > 0).numpy()
    scores = report["exported"]["validation"]
    assert report["metric"] == "micro_f1"
    assert (
        0 < report["score"] == pytest.approx(metrics.f1_score(expected, predicted, average="micro"))
    )
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(expected, predicted))
    by_label = metrics.f1_score(expected, predicted, average=None)
    assert [scores["labels"][label]["f1"] for label in labels] == pytest.approx(by_label)
    assert scores["macro_f1"] == pytest.approx(by_label.mean())

    texts = [row["text"] for row in rows[:20]]
    ours = run("burn-bert-mlm predict", *texts, model_name_or_path=tmp_path / "ours")
    theirs = pipeline("text-classification", tmp_path / "ours")(texts)
    assert [(answer["label"], answer["score"]) for answer in ours] == [
        (answer["label"], pytest.approx(answer["score"], abs=1e-5)) for answer in theirs
    ]
    ranked = pipeline("text-classification", tmp_path / "ours", top_k=None)(texts)
    assert [[label["label"] for label in answer["labels"]] for answer in ours] == [
        [label["label"] for label in labels if label["score"] > 0.5] for labels in ranked
    ]
    assert {len(answer["labels"]) for answer in ours} > {1}
