"""Logits, gradients and optimizer steps against PyTorch."""

import pytest
import torch
from bench.commands import logged, pretrain, run, write_shards
from bench.harness import GOOGLE
from labelled import write_lines
from reference import (
    IN_ORDER,
    batch,
    decaying_matrices,
    gradients,
    random_model,
    read_shards,
    take_step,
)
from safetensors.torch import load_file
from transformers import BertForMaskedLM, Trainer, TrainingArguments, get_scheduler

PACKINGS = ["documents", "concat", "pad"]
TEN_STEPS = IN_ORDER | {"max_steps": 10, "learning_rate": 1e-3, "lr_scheduler_type": "constant"}


def ten_losses(model, folder, optimizers, **clipping):
    """Trains in PyTorch on the batches of `TEN_STEPS`."""
    features = read_shards(folder)
    batches = (batch(features, slice(first, first + 8)) for first in range(0, 80, 8))
    return [take_step(model, inputs, optimizers, **clipping)[0] for inputs in batches]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("packing", PACKINGS)
def test_logits_and_gradients(shards, vocab, tmp_path, packing, plain):
    model, folder = random_model(vocab, tmp_path), shards(packing=packing)
    report = run("bertsmith-dev probe", tmp_path, folder, tmp_path / "probe", rows=7, plain=plain)
    ours = load_file(tmp_path / "probe")

    inputs = batch(read_shards(folder), slice(7))
    assert (len(inputs["labels"]) > 7) == (packing == "documents")
    output = model(**inputs)
    output.loss.backward()
    assert report["loss"] == pytest.approx(output.loss.item(), abs=1e-5)
    expected = gradients(model) | {"logits": output.logits[inputs["labels"] != -100].detach()}
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("packing", PACKINGS)
def test_ten_adamw_steps(shards, vocab, tmp_path, packing):
    model, folder = random_model(vocab, tmp_path / "start"), shards(packing=packing)
    flags = TEN_STEPS | {"weight_decay": 0.1, "max_grad_norm": 0}
    pretrain(folder, tmp_path / "ours", model_name_or_path=tmp_path / "start", **flags)

    optimizer = torch.optim.AdamW(decaying_matrices(model.parameters(), 0.1), 1e-3)
    losses = ten_losses(model, folder, [optimizer])
    assert logged(tmp_path / "ours", "loss") == pytest.approx(losses, abs=1e-4)
    ours = BertForMaskedLM.from_pretrained(tmp_path / "ours").state_dict()
    # A key's bias has no true gradient, so Adam amplifies rounding noise in it.
    names = [name for name in ours if not name.endswith("key.bias")]
    expected = model.state_dict()
    torch.testing.assert_close(
        [ours[n] for n in names], [expected[n] for n in names], rtol=0, atol=1e-4
    )


def follow_trainer(start, folder, tmp_path, rows, **settings):
    """Twenty steps of two batches each, by us and by `Trainer`."""
    settings |= {
        "max_steps": 20,
        "warmup_steps": 4,
        "weight_decay": 0.01,
        "max_grad_norm": 1.0,
        "per_device_train_batch_size": rows,
        "gradient_accumulation_steps": 2,
    }
    pretrain(folder, tmp_path / "ours", model_name_or_path=start, dropout=0, **settings, **IN_ORDER)

    def loss_per_target(outputs, labels, num_items_in_batch):
        logits = outputs.logits.flatten(0, 1)
        total = torch.nn.functional.cross_entropy(logits, labels.flatten(), reduction="sum")
        return total / num_items_in_batch

    inputs = batch(read_shards(folder), slice(40 * rows))
    trainer = Trainer(
        BertForMaskedLM.from_pretrained(
            start, hidden_dropout_prob=0, attention_probs_dropout_prob=0
        ),
        TrainingArguments(
            tmp_path / "theirs",
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
            train_sampling_strategy="sequential",
            disable_tqdm=True,
            **settings,
        ),
        train_dataset=[
            {name: all[row] for name, all in inputs.items()} for row in range(40 * rows)
        ],
        compute_loss_func=loss_per_target,
    )
    trainer.train()
    history = trainer.state.log_history[:20]
    assert max(entry["grad_norm"] for entry in history) > 1, "clipping must be at work"
    for column, tolerance in [("loss", 1e-3), ("learning_rate", 1e-12)]:
        expected = [entry[column] for entry in history]
        assert logged(tmp_path / "ours", column) == pytest.approx(expected, abs=tolerance)


def test_twenty_steps_follow_trainer(shards, vocab, tmp_path):
    random_model(vocab, tmp_path / "start")
    follow_trainer(tmp_path / "start", shards(packing="pad"), tmp_path, 4, learning_rate=2e-3)


@pytest.mark.large
def test_twenty_steps_of_bert_base_follow_trainer(data, tmp_path):
    lines = (data / "corpora/europarl-en.txt").read_text().split("\n")[:400]
    text = write_lines(tmp_path / "text.txt", lines)
    folder = write_shards(text, GOOGLE, tmp_path / "shards", packing="concat", max_seq_length=48)
    follow_trainer(GOOGLE, folder, tmp_path, 2, learning_rate=2e-5)


@pytest.mark.parametrize(
    "name", ["linear", "cosine", "constant", "constant_with_warmup", "warmup_stable_decay"]
)
def test_schedules(shards, tmp_path, name):
    flags = {"max_steps": 25, "learning_rate": 0.01, "warmup_ratio": 0.1, "lr_scheduler_type": name}
    pretrain(shards(), tmp_path, hidden_size=8, logging_steps=1, **flags)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 0.01)
    extra = {"num_decay_steps": 10, "decay_type": "linear"} if "stable" in name else {}
    schedule, rates = get_scheduler(name, optimizer, 3, 25, extra), []
    for _ in range(25):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert logged(tmp_path, "learning_rate") == pytest.approx(rates, abs=1e-12)


def test_muon_moves_the_weights_as_pytorchs_does(shards, vocab, tmp_path, monkeypatch):
    model, folder = random_model(vocab, tmp_path / "start"), shards()
    start = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    flags = TEN_STEPS | {"optim": "muon", "weight_decay": 0.5}
    pretrain(folder, tmp_path / "ours", model_name_or_path=tmp_path / "start", **flags)

    # PyTorch orthogonalizes in bf16, whose rounding would hide a small mistake.
    monkeypatch.setattr(torch, "bfloat16", torch.float32)
    hidden = {n: p for n, p in model.named_parameters() if p.ndim == 2 and "embeddings" not in n}
    rest = [p for n, p in model.named_parameters() if n not in hidden]
    optimizers = [
        torch.optim.Muon(hidden.values(), 1e-3, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(decaying_matrices(rest, 0.5), 1e-3),
    ]
    losses = ten_losses(model, folder, optimizers, max_norm=1.0)
    assert logged(tmp_path / "ours", "loss") == pytest.approx(losses, abs=1e-4)
    ours = load_file(tmp_path / "ours/model.safetensors")
    for name, theirs in hidden.items():
        assert (ours[name] - theirs).norm() < 0.002 * (theirs - start[name]).norm(), name
