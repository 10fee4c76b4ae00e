"""Finetuning, its metrics and its exports against Transformers, scikit-learn and seqeval."""

import json

import datasets
import labelled
import pytest
import torch
from bench.commands import logged, run
from bench.peers.downstream import tagged
from reference import gradients, load_exactly, random_model, randomize_classifier, take_step
from safetensors.torch import load_file
from scipy.stats import pearsonr, spearmanr
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn
from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    get_scheduler,
    pipeline,
)

# Not sorted, to show that a pretrained head keeps the order of its labels.
LABELS = {
    "texts": ["z", "x", "y"],
    "pairs": ["middle", "low", "high"],
    "values": ["label"],
    "words": labelled.TAGS[::-1],
}
MAX_LENGTH = 30


def auto_class(kind):
    return (
        AutoModelForTokenClassification if kind == "words" else AutoModelForSequenceClassification
    )


def with_head(folder, kind):
    """The model in `folder` with a random head, which is saved there."""
    labels = LABELS[kind]
    model = auto_class(kind).from_pretrained(
        folder,
        id2label=dict(enumerate(labels)),
        label2id={label: at for at, label in enumerate(labels)},
        problem_type="regression" if kind == "values" else None,
    )
    randomize_classifier(model).save_pretrained(folder)
    return model


def batch(tokenizer, kind, rows):
    labels = LABELS[kind]
    if kind == "words":
        # A byte-level tokenizer reads each word but the first after its space.
        space = " " if "Ġ" in tokenizer.get_vocab() else ""
        rows = [
            r | {"tokens": [r["tokens"][0], *(space + w for w in r["tokens"][1:])]} for r in rows
        ]
        rows = [tagged(tokenizer, r["tokens"], [labels.index(t) for t in r["tags"]]) for r in rows]
        return DataCollatorForTokenClassification(tokenizer)(rows)
    texts = [[row[key] for row in rows] for key in ("text", "text_pair") if key in rows[0]]
    inputs = tokenizer(
        *texts, padding=True, truncation=True, max_length=MAX_LENGTH, return_tensors="pt"
    )
    answers = [row["label"] if kind == "values" else labels.index(row["label"]) for row in rows]
    return {**inputs, "labels": torch.tensor(answers)}


def finetune(start, output, kind, **flags):
    length = {} if kind == "words" else {"max_seq_length": MAX_LENGTH}
    flags = {"seeds": 1, "learning_rate": 1e-3, "per_device_train_batch_size": 6} | length | flags
    folders = {"model_name_or_path": start, "output_dir": output}
    return run("burn-bert-mlm finetune", precision="f32", **folders, **flags)


@pytest.fixture
def start(vocab, tmp_path):
    random_model(vocab, tmp_path / "start")
    return tmp_path / "start"


def assert_follows_transformers(start, tmp_path, kind):
    """Ten steps over two epochs, whose last batches are short, with warmup and clipping."""
    model, tokenizer = with_head(start, kind), AutoTokenizer.from_pretrained(start)
    files, train, _ = labelled.write(tmp_path, kind, 27, 20)
    flags = {"no_shuffle": True, "logging_steps": 1, "warmup_ratio": 0.2, "num_train_epochs": 2}
    finetune(start, tmp_path / "ours", kind, **files, **flags)

    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0)
    schedule, losses, norms = get_scheduler("linear", optimizer, 2, 10), [], []
    for first in [*range(0, 27, 6)] * 2:
        inputs = batch(tokenizer, kind, train[first : first + 6])
        loss, norm = take_step(model, inputs, [optimizer], max_norm=1.0)
        losses.append(loss)
        norms.append(norm)
        schedule.step()
    log = tmp_path / "ours/trials/rate-1e-3-seed-42"
    assert logged(log, "loss") == pytest.approx(losses, abs=1e-4)
    assert logged(log, "grad_norm") == pytest.approx(norms, rel=1e-3)
    inputs = batch(tokenizer, kind, train)
    ours = load_exactly(auto_class(kind), tmp_path / "ours")
    torch.testing.assert_close(ours(**inputs).logits, model(**inputs).logits, rtol=0, atol=1e-3)


@pytest.mark.parametrize("kind", labelled.KINDS)
def test_ten_steps(start, tmp_path, kind):
    assert_follows_transformers(start, tmp_path, kind)


@pytest.mark.parametrize("kind", labelled.KINDS)
def test_logits_and_gradients(start, tmp_path, kind):
    assert_same_logits_and_gradients(start, tmp_path, kind, 1e-5)


def assert_same_logits_and_gradients(start, tmp_path, kind, tolerance):
    model = with_head(start, kind)
    inputs = batch(
        AutoTokenizer.from_pretrained(start), kind, [*labelled.records(kind, "train", 9)]
    )
    rows = []
    for index, mask in enumerate(inputs["attention_mask"].bool()):
        row = {key: own[index][mask].tolist() for key, own in inputs.items() if key.endswith("ids")}
        labels = inputs["labels"][index].reshape(-1).tolist()
        targets = [(at, label) for at, label in enumerate(labels) if label != -100]
        rows.append(row | ({"values": labels} if kind == "values" else {"classes": targets}))
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    report = run("bertsmith-dev probe", start, tmp_path / "rows.json", tmp_path / "probe", rows=9)

    output = model(**inputs)
    output.loss.backward()
    assert report["loss"] == pytest.approx(output.loss.item(), abs=tolerance)
    logits = output.logits[inputs["labels"] != -100] if kind == "words" else output.logits
    expected = gradients(model) | {"logits": logits.detach()}
    torch.testing.assert_close(load_file(tmp_path / "probe"), expected, rtol=0, atol=tolerance)


def per_label(report):
    names = {"precision": "precision", "recall": "recall", "f1": "f1-score", "support": "support"}
    labels = (label for label in report if "avg" not in label and label != "accuracy")
    return {
        label: pytest.approx({ours: report[label][theirs] for ours, theirs in names.items()})
        for label in labels
    }


@pytest.mark.parametrize("kind", labelled.KINDS)
def test_metrics_and_the_pipelines_answers(start, tmp_path, kind):
    files, _, validation = labelled.write(tmp_path, kind, 200, 150)
    report = finetune(start, tmp_path / "ours", kind, max_steps=30, **files)
    scores, using = report["exported"]["validation"], {"model_name_or_path": tmp_path / "ours"}
    predicted = run("burn-bert-mlm predict", input=files["validation_file"], **using)
    load_exactly(auto_class(kind), tmp_path / "ours")
    if kind == "words":
        expected = [row["tags"] for row in validation]
        tags = [[word["label"] for word in own["words"]] for own in predicted]
        theirs = seqeval.classification_report(expected, tags, output_dict=True, zero_division=0)
        assert 0 < report["score"] == pytest.approx(seqeval.f1_score(expected, tags))
        assert scores["accuracy"] == pytest.approx(seqeval.accuracy_score(expected, tags))
        assert scores["macro_f1"] == pytest.approx(theirs["macro avg"]["f1-score"])
        assert scores["labels"] == per_label(theirs)
        assert_same_entities(
            tmp_path / "ours", [" ".join(row["tokens"]) for row in validation[:30]]
        )
        return

    texts = [{key: row[key] for key in row if key != "label"} for row in validation]
    piped = pipeline("text-classification", tmp_path / "ours")(texts, truncation=True)
    assert [own["label"] for own in predicted] == [own["label"] for own in piped]
    values, expected = [own["score"] for own in predicted], [row["label"] for row in validation]
    assert values == pytest.approx([own["score"] for own in piped], abs=1e-5)
    if kind == "values":
        assert report["score"] == pytest.approx(pearsonr(expected, values).statistic, abs=1e-5)
        assert scores["spearman"] == pytest.approx(spearmanr(expected, values).statistic, abs=1e-9)
        error = sklearn.mean_squared_error(expected, values)
        assert scores["mean_squared_error"] == pytest.approx(error, abs=1e-6)
    else:
        labels = [own["label"] for own in predicted]
        theirs = sklearn.classification_report(expected, labels, output_dict=True, zero_division=0)
        assert report["score"] == pytest.approx(theirs["accuracy"])
        assert scores["macro_f1"] == pytest.approx(theirs["macro avg"]["f1-score"])
        assert scores["labels"] == per_label(theirs)


def assert_same_entities(model, texts):
    ours = run("burn-bert-mlm predict", *texts, model_name_or_path=model)
    theirs = pipeline("token-classification", model, aggregation_strategy="first")(texts)
    assert sum(map(len, theirs)) >= len(texts)
    for own, entities in zip(ours, theirs, strict=True):
        found = [(e["label"], e["start"], e["end"], e["score"]) for e in own["entities"]]
        assert found == [
            (e["entity_group"], e["start"], e["end"], pytest.approx(e["score"], abs=1e-4))
            for e in entities
        ]


def test_published_models():
    texts = [
        "Zoë Kowalczyk flew from São Paulo to New York City with Lufthansa.",
        "The 東京 office of Acme Corp. didn't hire O'Brien, a German.",
    ]
    assert_same_entities("dslim/bert-base-NER", texts)
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    ours = run("burn-bert-mlm predict", *texts, model_name_or_path=name)
    theirs = pipeline("text-classification", name)(texts)
    assert [own["score"] for own in ours] == pytest.approx([t["score"] for t in theirs], abs=1e-4)


@pytest.mark.parametrize("scheme", ["BIO", "BIOES"])
def test_spans_of_any_sequence_of_tags(start, tmp_path, scheme):
    """An untrained head gives its tags in every order, and so does the file."""
    tags = ["O", *(f"{prefix}-{kind}" for prefix in scheme.replace("O", "") for kind in "XY")]
    rows = list(labelled.records("words", "train", 150))
    for row in rows:
        row["tags"] = [tags[at] for at in torch.randint(len(tags), [len(row["tokens"])])]
    path = labelled.write_lines(tmp_path / "rows.jsonl", map(json.dumps, rows))
    flags = {"train_file": path, "validation_file": path, "max_steps": 40}
    report = finetune(start, tmp_path / "ours", "words", **flags)
    predicted = run("burn-bert-mlm predict", input=path, model_name_or_path=tmp_path / "ours")
    found = [[word["label"] for word in own["words"]] for own in predicted]
    theirs = seqeval.classification_report([row["tags"] for row in rows], found, output_dict=True)
    assert report["score"] > 0 and report["exported"]["validation"]["labels"] == per_label(theirs)


@pytest.mark.parametrize("kind", ["texts", "values", "words"])
def test_parquet_from_datasets_gives_the_names_of_its_classes(start, tmp_path, kind):
    files, train, _ = labelled.write(tmp_path, kind, 40, 20)
    table, classes = datasets.Dataset.from_list(train), datasets.ClassLabel(names=LABELS[kind])
    if kind != "values":
        column, feature = (
            ("tags", datasets.List(classes)) if kind == "words" else ("label", classes)
        )
        features = datasets.Features({**table.features, column: feature})
        table = datasets.Dataset.from_list([features.encode_example(r) for r in train], features)
    table.to_parquet(tmp_path / "train.parquet")
    # A head that is kept has its labels in the file's order, whichever file that is.
    with_head(start, kind)
    expected = finetune(start, tmp_path / "jsonl", kind, max_steps=3, **files)
    files["train_file"] = tmp_path / "train.parquet"
    assert finetune(start, tmp_path / "ours", kind, max_steps=3, **files) == expected
