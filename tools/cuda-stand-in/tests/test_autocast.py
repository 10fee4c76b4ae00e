"""Our bf16 is no coarser than PyTorch's autocast, on pretrained weights."""

import pytest
import torch
from bench.commands import run
from conftest import report
from reference import batch, read_shards
from safetensors.torch import load_file
from transformers import BertForMaskedLM

# The first has heads of 64, and the second, with twelve layers, the large activations of BERT-base.
MODELS = ["google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased"]
ROWS = 2


def results(model, inputs, precision):
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
        output = model(**inputs)
        # CUDA's autocast takes the loss in f32 by itself.
        logits = output.logits[inputs["labels"] != -100].float()
    torch.nn.functional.cross_entropy(logits, inputs["labels"][inputs["labels"] != -100]).backward()
    gradients = {name: parameter.grad.clone() for name, parameter in model.named_parameters()}
    return gradients | {"logits": logits.detach()}


def errors(found, exact):
    """Of the logits and of all gradients together, each as a share of its norm."""

    def error(names):
        wrong = sum((found[name] - exact[name]).square().sum() for name in names)
        return (wrong / sum(exact[name].square().sum() for name in names)).sqrt().item()

    return [error(["logits"]), error(exact.keys() - {"logits"})]


@pytest.mark.parametrize("name", MODELS)
def test_bf16_is_as_close_to_f32_as_autocast_is(text, tmp_path, name):
    shards = tmp_path / "shards"
    run(
        "shard-writer", text, tokenizer=name, output_dir=shards, max_seq_length=80, packing="concat"
    )
    report("bertsmith-dev probe", name, shards, tmp_path / "probe", rows=ROWS, cuda=True)
    model = BertForMaskedLM.from_pretrained(name).eval()
    inputs = batch(read_shards(shards), slice(ROWS))
    exact = results(model, inputs, "f32")
    ours = errors(load_file(tmp_path / "probe"), exact)
    theirs = errors(results(model, inputs, "bf16"), exact)
    print(f"{name}: logits and gradients are off by {ours}, and under autocast by {theirs}")
    assert all(0 < own <= peer for own, peer in zip(ours, theirs, strict=True))
