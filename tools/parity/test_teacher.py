"""A student's losses and gradients, and its first embeddings, against PyTorch."""

import pytest
import torch
from bench.commands import logged, pretrain, write_shards
from labelled import fixture_lines, write_lines
from reference import IN_ORDER, batch, load_exactly, random_model, read_shards
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM

# A step and the sample that standardizes the teacher's states then both have every row.
ROWS, LENGTH = 16, 32
STEPS_PER_DEVIATION = 127 / 6


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_losses_and_gradients(vocab, tmp_path, family):
    lines = [" ".join(line.split()[:5]) for line in fixture_lines("corpus.txt", 99) if line]
    text = write_lines(tmp_path / "text.txt", lines[:ROWS])
    shards = write_shards(text, vocab, tmp_path / "shards", packing="pad", max_seq_length=LENGTH)
    teacher = random_model(vocab, tmp_path / "teacher").eval()
    flags = {"teacher": tmp_path / "teacher", "teacher_layer": 2, "teacher_weight": 3}
    flags |= {"model_type": family, "hidden_size": 20, "per_device_train_batch_size": ROWS}
    flags |= {"max_steps": 1, "learning_rate": 0, "optim": "adamw", "max_grad_norm": 0}
    # Under `--init transfer` a BERT is stored with other embeddings than it is trained with.
    pretrain(shards, tmp_path / "ours", init="normal", softmax_samples=0, **flags, **IN_ORDER)

    student = load_exactly(AutoModelForMaskedLM, tmp_path / "ours").eval()
    projection = load_file(tmp_path / "ours/checkpoint-1/heads.safetensors")
    weight, bias = (
        projection[f"teacher_projection.{n}"].requires_grad_() for n in ("weight", "bias")
    )
    inputs = batch(read_shards(shards), slice(None))
    assert len(inputs["labels"]) == ROWS
    mask = inputs["attention_mask"]
    with torch.no_grad():
        unmasked = torch.where(inputs["labels"] == -100, inputs["input_ids"], inputs["labels"])
        states = teacher(unmasked, mask, output_hidden_states=True).hidden_states[2][mask == 1]
        labels = (states - states.mean(0)) / states.std(0, correction=0)
        labels = (labels * STEPS_PER_DEVIATION).round().clamp(-127, 127) / STEPS_PER_DEVIATION
    own = student.base_model(inputs["input_ids"], mask).last_hidden_state[mask == 1]
    losses = [student(**inputs).loss, torch.nn.functional.mse_loss(own @ weight.T + bias, labels)]
    found = logged(tmp_path / "ours", "loss", "train_1_teacher_loss")
    assert found == pytest.approx([loss.item() for loss in losses], abs=1e-4)

    (losses[0] + 3 * losses[1]).backward()
    moments = load_file(tmp_path / "ours/checkpoint-1/optimizer.safetensors")
    expected = dict(student.named_parameters())
    expected |= {"teacher_projection.weight": weight, "teacher_projection.bias": bias}
    for name, parameter in expected.items():
        gradient = moments[f"{name}.exp_avg"] / (1 - 0.9)
        torch.testing.assert_close(gradient, parameter.grad, rtol=1e-3, atol=1e-4, msg=name)

    # The embeddings keep nearly as much of the teacher's as its principal components do.
    theirs = teacher.get_input_embeddings().weight.detach()
    theirs = torch.nn.functional.normalize(theirs - theirs.mean(0))
    best = theirs @ torch.linalg.svd(theirs, full_matrices=False).Vh[:20].T

    def likeness(table):
        table = torch.nn.functional.normalize(table)
        return torch.corrcoef(torch.stack([(t @ t.T).flatten() for t in (table, theirs)]))[0, 1]

    assert likeness(student.get_input_embeddings().weight.detach()) > 0.98 * likeness(best)
