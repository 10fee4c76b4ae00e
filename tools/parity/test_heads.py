"""The pair and next-sentence tasks against PyTorch and Transformers."""

import h5py
import numpy as np
import pytest
import torch
from bench.commands import logged, pretrain, run, write_shards
from labelled import fixture_lines, write_lines
from reference import (
    IN_ORDER,
    decaying_matrices,
    gradients,
    load_exactly,
    random_model,
    randomize_classifier,
    take_step,
)
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertForPreTraining,
    BertForSequenceClassification,
)

PROBLEMS = {"relevance": "multi_label_classification", "ranking": "regression"}


def pairs(vocab, tmp_path, task, rows):
    """Our shards of the first rows, and the same rows through Transformers' tokenizer."""
    lines = fixture_lines(f"mixture/{task}/train.tsv")
    queries, passages, labels = zip(*(line.split("\t") for line in lines), strict=True)
    passages = [passage.replace("<sep>", "[SEP]") for passage in passages]
    tokenizer = AutoTokenizer.from_pretrained(vocab)
    query_ids, passage_ids = (
        tokenizer(list(column), add_special_tokens=False)["input_ids"]
        for column in (queries, passages)
    )
    lengths = zip(map(len, query_ids), map(len, passage_ids), strict=True)
    fit = [at for at, (q, p) in enumerate(lengths) if q <= 21 and q + p <= 40][:rows]
    table = write_lines(tmp_path / "pairs.tsv", (lines[at] for at in fit))
    write_shards(table, vocab, tmp_path / task, task=task, max_seq_length=43)
    texts = [[column[at] for at in fit] for column in (queries, passages)]
    inputs = tokenizer(*texts, padding="max_length", max_length=43, return_tensors="pt")
    return tmp_path / task, {**inputs, "labels": torch.tensor([[float(labels[at])] for at in fit])}


def first_gradients(start, shards, output, rows, **flags):
    """With β1 at 0, AdamW's first moment after one step is that step's gradient."""
    flags |= {"max_steps": 1, "adam_beta1": 0, "max_grad_norm": 0, "model_name_or_path": start}
    pretrain(shards, output, per_device_train_batch_size=rows, **IN_ORDER, **flags)
    moments = load_file(output / "checkpoint-1/optimizer.safetensors")
    return {name.removesuffix(".exp_avg"): value for name, value in moments.items()}


def classifier(vocab, folder, task):
    """A random checkpoint with this task's head, and the same as a stock model."""
    random_model(vocab, folder, BertForPreTraining)
    model = BertForSequenceClassification.from_pretrained(
        folder, num_labels=1, problem_type=PROBLEMS[task]
    )
    weights = randomize_classifier(model).classifier.state_dict()
    head = {f"{task}.{name}": tensor for name, tensor in weights.items()}
    save_file(head, folder / "heads.safetensors")
    return model


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("task", PROBLEMS)
def test_pair_rows_losses_and_gradients(vocab, tmp_path, task, checkpointing):
    shards, inputs = pairs(vocab, tmp_path, task, 9)
    with h5py.File(shards / "shard-00000.h5") as file:
        names = ["input_ids", "attention_mask", "token_type_ids"]
        assert (file["data"][:] == np.stack([inputs[name] for name in names], 1)).all()
        assert (
            file["labels"].dtype == "f4" and (file["labels"][:] == inputs["labels"].numpy()).all()
        )

    model = classifier(vocab, tmp_path / "start", task)
    ours = first_gradients(
        tmp_path / "start", shards, tmp_path / "ours", 9, gradient_checkpointing=checkpointing
    )
    loss = model(**inputs).loss
    loss.backward()
    assert logged(tmp_path / "ours", "loss") == pytest.approx([loss.item()], abs=1e-5)
    expected = {name.replace("classifier", task): grad for name, grad in gradients(model).items()}
    torch.testing.assert_close({name: ours[name] for name in expected}, expected, rtol=0, atol=1e-5)


def test_next_sentence_loss_and_gradients(vocab, tmp_path):
    model = random_model(vocab, tmp_path / "start", BertForPreTraining)
    chance, rows = np.random.default_rng(0), 7
    mask = np.arange(24) < chance.integers(10, 25, (rows, 1))
    used = np.arange(4) < chance.integers(0, 5, (rows, 1))
    stored = {
        "input_ids": chance.integers(5, 301, mask.shape) * mask,
        "input_mask": mask,
        "segment_ids": (np.arange(24) >= 6) * mask,
        "masked_lm_positions": (2 * np.arange(4) + 1) * used,
        "masked_lm_ids": chance.integers(5, 301, used.shape) * used,
        "next_sentence_labels": np.arange(rows) % 2,
    }
    (tmp_path / "shards").mkdir()
    with h5py.File(tmp_path / "shards/part.hdf5", "w") as file:
        for name, values in stored.items():
            file.create_dataset(name, data=values, dtype="i4")
    labels = np.full(mask.shape, -100)
    labels[np.nonzero(used)[0], stored["masked_lm_positions"][used]] = stored["masked_lm_ids"][used]

    ours = first_gradients(tmp_path / "start", tmp_path / "shards", tmp_path / "ours", rows)
    inputs = (torch.tensor(stored[name]).long() for name in list(stored)[:3])
    sentences = torch.tensor(stored["next_sentence_labels"])
    output = model(*inputs, labels=torch.tensor(labels), next_sentence_label=sentences)
    output.loss.backward()
    expected = gradients(model)
    torch.testing.assert_close({name: ours[name] for name in expected}, expected, rtol=0, atol=1e-5)
    report = run(
        "burn-bert-mlm eval", model_name_or_path=tmp_path / "start", eval_data=tmp_path / "shards"
    )
    assert report["validation_loss"] == pytest.approx(output.loss.item(), abs=1e-5)
    right = (output.seq_relationship_logits.argmax(1) == sentences).double().mean().item()
    assert report["tasks"][1]["accuracy"] == pytest.approx(right)
    load_exactly(BertForPreTraining, tmp_path / "ours")

    # Without its last layer the head is not used, and its pooler is written out as it was.
    start = load_file(tmp_path / "start/model.safetensors")
    del start["cls.seq_relationship.weight"], start["cls.seq_relationship.bias"]
    save_file(start, tmp_path / "start/model.safetensors")
    text = write_lines(tmp_path / "text.txt", ["the owl lives in the forest"] * 9)
    write_shards(text, vocab, tmp_path / "text", max_seq_length=24)
    flags = {"eval_data": tmp_path / "shards"}
    first_gradients(tmp_path / "start", tmp_path / "text", tmp_path / "on-text", 2, **flags)
    saved, name = load_file(tmp_path / "on-text/model.safetensors"), "bert.pooler.dense.weight"
    assert torch.equal(saved[name], start[name])


def test_a_head_rests_while_another_task_trains(vocab, tmp_path):
    """Two tasks in turns: as in PyTorch, an unused head neither decays nor counts the step."""
    models = {task: classifier(vocab, tmp_path / task / "start", task) for task in PROBLEMS}
    heads = {}
    for task in PROBLEMS:
        heads |= load_file(tmp_path / task / "start/heads.safetensors")
    save_file(heads, tmp_path / "ranking/start/heads.safetensors")
    data = {task: pairs(vocab, tmp_path / task, task, 16) for task in PROBLEMS}
    pretrain(
        [shards for shards, _ in data.values()],
        tmp_path / "ours",
        model_name_or_path=tmp_path / "ranking/start",
        max_steps=8,
        per_device_train_batch_size=4,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        weight_decay=0.5,
        **IN_ORDER,
    )
    models["relevance"].bert = models["ranking"].bert
    parameters = torch.nn.ModuleList(models.values()).parameters()
    optimizer, losses = torch.optim.AdamW(decaying_matrices(parameters, 0.5), 1e-3), []
    for start in range(0, 16, 4):
        for task, (_, inputs) in data.items():
            rows = {name: column[start : start + 4] for name, column in inputs.items()}
            losses.append(take_step(models[task], rows, [optimizer])[0])
    assert logged(tmp_path / "ours", "loss") == pytest.approx(losses, abs=1e-4)
    ours = load_file(tmp_path / "ours/heads.safetensors")
    for task, model in models.items():
        theirs = model.classifier.weight.data
        torch.testing.assert_close(ours[f"{task}.weight"], theirs, rtol=0, atol=5e-5)


@pytest.mark.parametrize("task", PROBLEMS)
def test_the_exported_classifier_gives_the_same_scores(vocab, tmp_path, task):
    (shards, inputs), output = pairs(vocab, tmp_path, task, 200), tmp_path / "ours"
    report = pretrain(shards, output, eval_data=shards, hidden_size=32, max_steps=100)
    model = load_exactly(AutoModelForSequenceClassification, output / task)
    exported, source = (AutoTokenizer.from_pretrained(name) for name in (output / task, vocab))
    assert exported.get_vocab() == source.get_vocab()
    activation = getattr(model.config, "sentence_transformers", {}).get("activation_fn")
    assert activation == {"ranking": "torch.nn.modules.linear.Identity"}.get(task)
    with torch.no_grad():
        theirs, labels = model(**inputs), inputs["labels"]
    assert report["eval_loss"] == pytest.approx(theirs.loss.item(), abs=1e-5)
    if task == "relevance":
        right = ((theirs.logits > 0) == (labels > 0.5)).double().mean().item()
        assert report["eval_accuracy"] == pytest.approx(right)
    else:
        correlation = np.corrcoef(theirs.logits[:, 0], labels[:, 0])[0, 1]
        assert report["tasks"][0]["correlation"] == pytest.approx(correlation, abs=1e-5)
    events = EventAccumulator(str(output / "runs")).Reload()
    assert events.Scalars("Validation/Loss")[-1].value == pytest.approx(report["validation_loss"])
