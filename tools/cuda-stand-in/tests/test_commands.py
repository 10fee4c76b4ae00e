"""Training, resuming, finetuning and the commands that use a model on CUDA follow the CPU."""

import shutil
import statistics

import labelled
import pytest
import torch
from bench.commands import logged, write_shards
from bench.harness import GOOGLE_TINY as PRETRAINED
from conftest import SMALL, TINY, command, losses_and_norms, report, set_loss_scale, trainer_state
from reference import random_model, save_with_noise
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

# Relative. A gradient's norm is a sum of squares, and the least steady of the figures.
TOLERANCES = {"f32": 1e-4, "bf16": 2e-2, "fp16": 5e-3}


def train(folder, device, precision="f32", **flags):
    flags = {"max_steps": 10, "logging_steps": 1, "lr_scheduler_type": "constant"} | flags
    earlier_checkpoints = list(folder.glob("checkpoint-*"))
    report("burn-bert-mlm train", output_dir=folder, device=device, precision=precision, **flags)
    # A run that started again would have cleared them away.
    assert all(path.exists() for path in earlier_checkpoints)
    return losses_and_norms(folder)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("optim", ["adamw", "muon"])
def test_ten_steps_and_resuming(shards, tmp_path, optim, precision):
    flags = SMALL | {"train_data": shards, "dropout": 0.1, "optim": optim, "learning_rate": 1e-3}
    expected = pytest.approx(train(tmp_path / "cpu", "cpu", **flags), rel=TOLERANCES[precision])
    assert train(tmp_path / "whole", "cuda", precision, **flags) == expected

    train(tmp_path / "resumed", "cuda", precision, max_steps=4, **flags)
    shutil.copytree(tmp_path / "resumed", tmp_path / "moved")
    train(tmp_path / "resumed", "cuda", precision, **flags)
    whole, resumed = (tmp_path / name / "model.safetensors" for name in ("whole", "resumed"))
    assert whole.read_bytes() == resumed.read_bytes()

    train(tmp_path / "moved", "cpu", max_steps=7, **flags)
    assert train(tmp_path / "moved", "cuda", precision, **flags) == expected


@pytest.mark.parametrize("optim", ["adamw", "muon"])
def test_an_overflow_skips_steps_and_a_resumed_run_keeps_the_loss_scale(shards, tmp_path, optim):
    flags = SMALL | {"train_data": shards, "optim": optim, "learning_rate": 1e-3}

    def train_to(steps, name):
        train(tmp_path / name, "cuda", "fp16", max_steps=steps, **flags)
        return trainer_state(tmp_path / name), (tmp_path / name / "model.safetensors").read_bytes()

    state, before = train_to(2, "whole")
    assert state["loss_scale"]["scale"] == 4096 and "skipped_steps" not in state
    set_loss_scale(tmp_path / "whole/checkpoint-2", 2**26)
    shutil.copytree(tmp_path / "whole", tmp_path / "resumed")

    state, weights = train_to(4, "resumed")
    assert (state["loss_scale"]["scale"], state["skipped_steps"]) == (2**24, 2)
    assert weights == before

    state, weights = train_to(16, "whole")
    assert 2 < state["skipped_steps"] < 12 and weights != before
    assert state["loss_scale"]["scale"] == 2 ** (26 - state["skipped_steps"])
    assert train_to(16, "resumed")[1] == weights


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_sampled_softmax(shards, tmp_path, precision):
    flags = SMALL | {"train_data": shards, "learning_rate": 1e-3, "max_steps": 4}
    expected = train(tmp_path / "cpu", "cpu", softmax_samples=30, **flags)
    expected = pytest.approx(expected, rel=TOLERANCES[precision])
    assert train(tmp_path / "cuda", "cuda", precision, softmax_samples=30, **flags) == expected
    assert train(tmp_path / "whole", "cpu", **flags) != expected


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_teacher(shards, vocab, tmp_path, precision):
    random_model(vocab, tmp_path / "teacher")
    flags = SMALL | {"train_data": shards, "teacher": tmp_path / "teacher", "max_steps": 3}
    on_cpu, on_cuda = (
        train(tmp_path / device, device, own, learning_rate=1e-3, softmax_samples=0, **flags)
        + logged(tmp_path / device, "train_1_teacher_loss")
        for device, own in [("cpu", "f32"), ("cuda", precision)]
    )
    assert on_cuda == pytest.approx(on_cpu, rel=TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
def test_pairs_accumulation_and_checkpointing_at_an_odd_width(shards, vocab, tmp_path, precision):
    pairs = labelled.relevance_shards(tmp_path / "pairs", vocab)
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
def test_modernbert_with_rows_longer_than_its_window(text, vocab, tmp_path, precision):
    long = write_shards(text, vocab, tmp_path / "long", packing="concat", max_seq_length=100)
    pairs = labelled.relevance_shards(tmp_path / "pairs", vocab, 9, max_seq_length=100)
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
    if precision == "fp16":
        # The gradient of two pairs is large enough to overflow, and the CPU skips no step.
        flags |= {"train_data": long, "max_steps": 10}
    # With sharp heads, bf16 itself moves the gradient of two pairs by 3%, on the CPU too.
    for init, reference in [("normal", "f32"), ("transfer", precision)]:
        reference = reference.replace("fp16", "f32")
        on_cpu = train(tmp_path / f"cpu-{init}", "cpu", reference, init=init, **flags)
        on_cuda = train(tmp_path / f"cuda-{init}", "cuda", precision, init=init, **flags)
        assert on_cuda == pytest.approx(on_cpu, rel=TOLERANCES[precision])
    # After a fallback the steps would follow the CPU's too, so check the kernels themselves.
    checking = TINY | {"model_type": "modernbert"}
    assert report("burn-bert-mlm check-device", precision=precision, **checking)["passed"]


@pytest.fixture(scope="module")
def google_shards(text):
    return write_shards(text, PRETRAINED, text.parent / "google", max_seq_length=80)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_pretrained_model(google_shards, tmp_path, precision):
    def figures(device, precision):
        using = {"model_name_or_path": PRETRAINED, "device": device, "precision": precision}
        evaluation = report("burn-bert-mlm eval", eval_data=google_shards, **using)
        (filled,) = report("burn-bert-mlm fill-mask", "The sun rises in the [MASK].", **using)
        flags = {"train_data": google_shards, "per_device_train_batch_size": 2, "max_steps": 5}
        steps = train(tmp_path / device, device, precision, model_name_or_path=PRETRAINED, **flags)
        return filled[0], [evaluation["eval_loss"], *steps]

    (expected_word, expected), (word, found) = figures("cpu", "f32"), figures("cuda", precision)
    assert found == pytest.approx(expected, rel=TOLERANCES[precision])
    assert word["token"] == expected_word["token"]
    assert word["score"] == pytest.approx(expected_word["score"], rel=3 * TOLERANCES[precision])


@pytest.mark.parametrize("model_type", ["roberta", "distilbert", "modernbert"])
def test_each_family_as_transformers_saves_it_in_fp16(shards, vocab, tmp_path, model_type):
    tokenizer = AutoTokenizer.from_pretrained(vocab)
    ids = {f"{role}_token_id": 0 for role in ("pad", "bos", "eos", "cls", "sep")}
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 96
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **sizes, **ids)
    save_with_noise(AutoModelForMaskedLM.from_config(config), tokenizer, tmp_path / "start")
    expected, found = ten_steps_in_fp16(tmp_path / "start", shards, tmp_path)
    assert found == pytest.approx(expected, rel=TOLERANCES["bf16"])


@pytest.mark.large
@pytest.mark.parametrize(
    "name",
    [
        "answerdotai/ModernBERT-base",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
    ],
)
def test_published_models_in_fp16(text, tmp_path, name):
    shards = write_shards(text, name, tmp_path / "shards", max_seq_length=24, packing="concat")
    # On a few of these small batches ModernBERT's gradient changes severalfold with any rounding,
    # and more in bf16. So the weights all but stand still, and the norms count by their median.
    expected, found = ten_steps_in_fp16(name, shards, tmp_path, learning_rate=1e-9)
    assert found[:10] == pytest.approx(expected[:10], rel=TOLERANCES["fp16"])
    errors = [abs(a / b - 1) for a, b in zip(found[10:], expected[10:], strict=True)]
    assert statistics.median(errors) < TOLERANCES["bf16"]


def ten_steps_in_fp16(model, shards, folder, **flags):
    """The losses and then the norms, on the CPU and on the card."""
    flags |= {"model_name_or_path": model, "train_data": shards, "per_device_train_batch_size": 2}
    return train(folder / "cpu", "cpu", **flags), train(folder / "cuda", "cuda", "fp16", **flags)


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
        return losses_and_norms(folder / "trials/rate-1e-4-seed-42") + scores

    expected = figures("cpu", "f32")
    assert figures("cuda", precision) == pytest.approx(expected, rel=3 * TOLERANCES[precision])


@pytest.mark.parametrize("precision", ["f32", "fp16"])
def test_an_embedding_model_in_two_passes_with_dropout(vocab, tmp_path, precision):
    random_model(vocab, tmp_path / "start")
    rows = labelled.write_rows(tmp_path / "rows.jsonl", labelled.triplets(4))
    flags = {"task": "embedding", "train_file": rows, "validation_file": rows, "max_steps": 2}
    flags |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "dropout": 0.1}
    flags |= {"learning_rate": 1e-4, "logging_steps": 1, "model_name_or_path": tmp_path / "start"}

    def figures(device, precision):
        using, folder = {"device": device, "precision": precision}, tmp_path / device
        done = command("burn-bert-mlm finetune", output_dir=folder, **flags, **using)
        assert done.returncode == 0 and "falling back" not in done.stderr, done.stderr
        (row,) = report("burn-bert-mlm embed", "The owl.", model_name_or_path=folder, **using)
        return losses_and_norms(folder / "trials/rate-1e-4-seed-42"), row["embedding"]

    (expected, vector), (found, own) = figures("cpu", "f32"), figures("cuda", precision)
    assert found == pytest.approx(expected, rel=3 * TOLERANCES[precision])
    assert own == pytest.approx(vector, abs=TOLERANCES[precision])
