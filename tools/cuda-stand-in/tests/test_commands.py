"""Training, resuming, finetuning and the commands that use a model on CUDA follow the CPU."""

import labelled
import pytest
from bench.commands import ROOT, run
from conftest import SMALL, command, logged, report

PRETRAINED = "google/bert_uncased_L-2_H-128_A-2"
# Relative. A gradient's norm is a sum of squares, and the least steady of the figures.
TOLERANCES = {"f32": 1e-4, "bf16": 2e-2}


def train(folder, device, precision="f32", **flags):
    flags = {"max_steps": 10, "logging_steps": 1, "lr_scheduler_type": "constant"} | flags
    earlier_checkpoints = list(folder.glob("checkpoint-*"))
    report("burn-bert-mlm train", output_dir=folder, device=device, precision=precision, **flags)
    # A run that started again would have cleared them away.
    assert all(path.exists() for path in earlier_checkpoints)
    return logged(folder, "loss", "grad_norm")


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("optim", ["adamw", "muon"])
def test_ten_steps_and_resuming(shards, tmp_path, optim, precision):
    flags = SMALL | {"train_data": shards, "dropout": 0.1, "optim": optim, "learning_rate": 1e-3}
    expected = pytest.approx(train(tmp_path / "cpu", "cpu", **flags), rel=TOLERANCES[precision])
    assert train(tmp_path / "whole", "cuda", precision, **flags) == expected

    for steps in (4, 10):
        train(tmp_path / "resumed", "cuda", precision, max_steps=steps, **flags)
    whole, resumed = (tmp_path / name / "model.safetensors" for name in ("whole", "resumed"))
    assert whole.read_bytes() == resumed.read_bytes()

    train(tmp_path / "moved", "cuda", precision, max_steps=3, **flags)
    train(tmp_path / "moved", "cpu", max_steps=7, **flags)
    assert train(tmp_path / "moved", "cuda", precision, **flags) == expected


@pytest.mark.parametrize("precision", TOLERANCES)
def test_pairs_accumulation_and_checkpointing_at_an_odd_width(shards, tmp_path, precision):
    table = (ROOT / "fixtures/mixture/relevance/train.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "pairs.tsv").write_text("".join(table[:19]))
    pairs = tmp_path / "pairs"
    writing = {"task": "relevance", "max_seq_length": 40, "tokenizer": shards.parent / "vocab"}
    run("shard-writer", tmp_path / "pairs.tsv", output_dir=pairs, **writing)
    flags = {
        "train_data": [shards, pairs],
        "eval_data": [shards, pairs],
        "hidden_size": 21,
        "num_attention_heads": 3,
        "dropout": 0.1,
        "learning_rate": 1e-3,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "gradient_checkpointing": True,
        "refresh_bucket_size": 4,
        "max_steps": 12,
        "logging_steps": 4,
    }
    on_cpu, on_cuda = (
        train(tmp_path / device, device, own, **flags)
        + logged(tmp_path / device, "validation_loss")
        for device, own in [("cpu", "f32"), ("cuda", precision)]
    )
    assert on_cuda == pytest.approx(on_cpu, rel=TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
def test_modernbert_with_rows_longer_than_its_window(shards, text, tmp_path, precision):
    table = (ROOT / "fixtures/mixture/relevance/train.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "pairs.tsv").write_text("".join(table[:9]))
    long, pairs = tmp_path / "long", tmp_path / "pairs"
    writing = {"max_seq_length": 100, "tokenizer": shards.parent / "vocab"}
    run("shard-writer", text, output_dir=long, packing="concat", **writing)
    run("shard-writer", tmp_path / "pairs.tsv", output_dir=pairs, task="relevance", **writing)
    flags = {
        "model_type": "modernbert",
        "hidden_size": 64,
        "train_data": [long, pairs],
        "no_shuffle": True,
        "dropout": 0.1,
        "learning_rate": 1e-3,
        "per_device_train_batch_size": 2,
        "gradient_checkpointing": precision == "f32",
        "max_steps": 6,
    }
    # With sharp heads, bf16 itself moves the gradient of two pairs by 3%, on the CPU too.
    for init, reference in [("fast", "f32"), ("transfer", precision)]:
        on_cpu = train(tmp_path / f"cpu-{init}", "cpu", reference, init=init, **flags)
        on_cuda = train(tmp_path / f"cuda-{init}", "cuda", precision, init=init, **flags)
        assert on_cuda == pytest.approx(on_cpu, rel=TOLERANCES[precision])
    # Its steps would follow the CPU's after a fallback too.
    checking = {"model_type": "modernbert", "model_size": "tiny", "per_device_train_batch_size": 0}
    assert report("burn-bert-mlm check-device", precision=precision, **checking)["passed"]


@pytest.fixture(scope="module")
def google_shards(text):
    folder = text.parent / "google"
    run("shard-writer", text, tokenizer=PRETRAINED, output_dir=folder, max_seq_length=80)
    return folder


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_pretrained_model(google_shards, tmp_path, precision):
    def figures(device, precision):
        using = {"model_name_or_path": PRETRAINED, "device": device, "precision": precision}
        evaluation = report("burn-bert-mlm eval", eval_data=google_shards, **using)
        (filled,) = report("burn-bert-mlm fill-mask", "The sun rises in the [MASK].", **using)
        flags = {"train_data": google_shards, "per_device_train_batch_size": 2}
        steps = train(tmp_path / device, device, precision, model_name_or_path=PRETRAINED, **flags)
        return filled[0], [evaluation["eval_loss"], *steps]

    (expected_word, expected), (word, found) = figures("cpu", "f32"), figures("cuda", precision)
    assert found == pytest.approx(expected, rel=TOLERANCES[precision])
    assert word["token"] == expected_word["token"]
    assert word["score"] == pytest.approx(expected_word["score"], rel=3 * TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("kind", labelled.KINDS[1:])
def test_finetuning_and_predicting(tmp_path, kind, precision):
    files, *_ = labelled.write(tmp_path, kind, 12, 5)
    flags = {"learning_rate": 1e-4, "seeds": 1, "logging_steps": 1, "num_train_epochs": 1}
    flags |= {"model_name_or_path": PRETRAINED, "per_device_train_batch_size": 3, **files}

    def figures(device, precision):
        using, folder = {"device": device, "precision": precision}, tmp_path / device
        done = command("burn-bert-mlm finetune", output_dir=folder, **flags, **using)
        assert done.returncode == 0 and "falling back" not in done.stderr, done.stderr
        predict = {"model_name_or_path": folder, "input": files["validation_file"]}
        answers = report("burn-bert-mlm predict", **predict, **using)
        scores = [own["score"] for own in answers[0]["words"] or answers]
        return logged(folder / "trials/rate-1e-4-seed-42", "loss", "grad_norm") + scores

    expected = figures("cpu", "f32")
    assert figures("cuda", precision) == pytest.approx(expected, rel=3 * TOLERANCES[precision])
