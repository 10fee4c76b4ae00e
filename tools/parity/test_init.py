"""What a new model's starting weights do, as Transformers computes it."""

import json

import pytest
import torch
from bench.commands import pretrain
from reference import mean_loss
from transformers import AutoModelForMaskedLM

LENGTH = 40


def train(folder, output, **flags):
    report = pretrain(folder, output, **flags)
    return report, AutoModelForMaskedLM.from_pretrained(output, attn_implementation="eager")


def first_attention(folder, output, **flags):
    """The first two layers' attention, as layer × head × query × key, averaged over rows."""
    _, model = train(folder, output, init="transfer", max_steps=1, learning_rate=0, **flags)
    ids = torch.randint(5, 301, (16, LENGTH), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return torch.stack(model(ids, output_attentions=True).attentions[:2]).mean(1)


@pytest.mark.parametrize("size", ["tiny", "mini"])
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_two_heads_start_on_the_neighbours(shards, tmp_path, family, size):
    weights = first_attention(shards(), tmp_path, model_type=family, model_size=size)
    queries = torch.arange(2, LENGTH - 1)
    for head, offset in enumerate([-1, 1]):
        assert weights[:, head, queries, queries + offset].min() > 0.5


def test_berts_first_token_reads_the_whole_row(shards, tmp_path):
    weights = first_attention(shards(), tmp_path)
    assert weights[:, :, 1].max() > 0.5, "the second token must show that the heads are sharp"
    assert weights[:, :, 0].max() < 2 / LENGTH


def test_berts_embeddings_are_saved_small_and_give_the_same_loss(shards, tmp_path):
    folder = shards()
    flags = {"init": "transfer", "max_steps": 60, "learning_rate": 0.01, "precision": "f32"}
    report, model = train(folder, tmp_path, eval_data=folder, **flags)
    state = json.loads((tmp_path / "checkpoint-60/trainer_state.json").read_text())
    assert state["embedding_scale"] <= 0.5
    assert 0.01 < model.get_input_embeddings().weight.square().mean().sqrt() <= 0.02
    # The report's loss is that of the weights before they were scaled.
    assert report["eval_loss"] == pytest.approx(mean_loss(model, folder), abs=1e-5)
