"""How far bf16 is from f32 on pretrained weights: ours, and that of PyTorch's autocast."""

import pytest
import torch
from bench.commands import write_shards
from bench.harness import GOOGLE, GOOGLE_TINY
from reference import batch, gradients, read_shards
from safetensors.torch import load_file
from transformers import BertForMaskedLM

# The first has heads of 64, and the second, with twelve layers, the large activations of BERT-base.
MODELS = [GOOGLE_TINY, pytest.param(GOOGLE, marks=pytest.mark.large)]
# With fewer rows, chance moves the gradients' error by more than a tenth.
ROWS = 12


def results(model, inputs, precision):
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
        output = model(**inputs)
        # CUDA's autocast takes the loss in f32 by itself.
        logits = output.logits[inputs["labels"] != -100].float()
    torch.nn.functional.cross_entropy(logits, inputs["labels"][inputs["labels"] != -100]).backward()
    return gradients(model) | {"logits": logits.detach()}


def errors(found, exact):
    """The errors of the logits and of all gradients together, each as a share of its norm."""

    def error(names):
        wrong = sum((found[name] - exact[name]).square().sum() for name in names)
        return (wrong / sum(exact[name].square().sum() for name in names)).sqrt().item()

    return [error(["logits"]), error(exact.keys() - {"logits"})]


def assert_as_close_as_autocast(probe, name, text, folder):
    """`probe` runs `bertsmith-dev probe` in bf16, with the arguments that it is given."""
    shards = write_shards(text, name, folder / "shards", max_seq_length=80, packing="concat")
    probe(name, shards, folder / "probe", rows=ROWS)
    model = BertForMaskedLM.from_pretrained(name).eval()
    inputs = batch(read_shards(shards), slice(ROWS))
    exact = results(model, inputs, "f32")
    ours = errors(load_file(folder / "probe"), exact)
    theirs = errors(results(model, inputs, "bf16"), exact)
    message = f"logits and gradients are off by {ours}, and under autocast by {theirs}"
    print(message)
    assert all(1e-4 < own <= peer for own, peer in zip(ours, theirs, strict=True)), message
