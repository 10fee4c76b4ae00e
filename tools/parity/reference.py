"""Reads shards with h5py alone, and runs stock Transformers on them."""

import json
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
import transformers
from bench.commands import TARGET, run
from bench.peers.training import target_logits
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM, pipeline

GOOGLE_MODELS = [
    f"google-bert/bert-base-{size}" for size in ("uncased", "cased", "multilingual-cased")
]
# With these flags our trainer reads the batches that `batch` gives, and logs each step's loss.
IN_ORDER = {"no_shuffle": True, "masking": "stored", "logging_steps": 1, "precision": "f32"}


def read_shards(folder):
    """Every feature of every row, under Cerebras's names."""
    files = [h5py.File(path) for path in sorted(folder.glob("*.h5"))]
    data, labels = (np.concatenate([f[name][:] for f in files]) for name in ("data", "labels"))
    names = ["input_ids", "attention_mask", "attention_span", "position_ids"]
    label_names = ["labels", "masked_lm_positions", "masked_lm_mask"]
    return dict(zip(names, data.swapaxes(0, 1), strict=False)) | dict(
        zip(label_names, labels.swapaxes(0, 1), strict=False)
    )


def plain_labels(features):
    if "masked_lm_positions" not in features:
        return features["labels"]
    labels = np.full_like(features["input_ids"], -100)
    rows, slots = np.nonzero(features["masked_lm_mask"])
    labels[rows, features["masked_lm_positions"][rows, slots]] = features["labels"][rows, slots]
    return labels


def unmasked_rows(folder):
    """Each row's ids as they were before masking, without the padding."""
    features = read_shards(folder)
    labels = plain_labels(features)
    ids = np.where(labels == -100, features["input_ids"], labels)
    return [list(row[mask == 1]) for row, mask in zip(ids, features["attention_mask"], strict=True)]


def batch(features, rows):
    """Each document of these rows as a padded sequence of its own."""
    documents = []
    for row, labels in zip(
        np.arange(len(features["labels"]))[rows], plain_labels(features)[rows], strict=True
    ):
        length = features["attention_mask"][row].sum()
        positions = features["position_ids"][row] if "position_ids" in features else range(length)
        starts = [at for at in range(length) if positions[at] == 0]
        for start, end in zip(starts, [*starts[1:], length], strict=True):
            documents.append((features["input_ids"][row, start:end], labels[start:end]))

    def padded(arrays, value):
        tensors = [torch.tensor(array, dtype=torch.long) for array in arrays]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value)

    return {
        "input_ids": padded([ids for ids, _ in documents], 0),
        "attention_mask": padded([np.ones_like(ids) for ids, _ in documents], 0),
        "labels": padded([labels for _, labels in documents], -100),
    }


def mean_loss(model, folder):
    """The loss per target on the stored masks."""
    features, total, targets = read_shards(folder), 0.0, 0
    with torch.no_grad():
        for start in range(0, len(features["labels"]), 16):
            inputs = batch(features, slice(start, start + 16))
            chosen = inputs["labels"] != -100
            logits = target_logits(model, inputs["input_ids"], chosen, inputs["attention_mask"])
            labels = inputs["labels"][chosen]
            total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
            targets += len(labels)
    return total / targets


def random_model(vocab, folder, kind=BertForMaskedLM):
    """Saves and returns a random BERT of odd sizes, without dropout."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(vocab)
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=51,
        num_hidden_layers=3,
        num_attention_heads=3,
        intermediate_size=77,
        max_position_embeddings=43,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    return save_with_noise(kind(config), tokenizer, folder)


def save_with_noise(model, tokenizer, folder):
    """The noise leaves no bias or gain at a value, such as 0 or 1, that would hide a mistake."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def randomize_classifier(model):
    for parameter in model.classifier.parameters():
        parameter.data.normal_(0, 0.3)
    return model


def load_exactly(kind, folder):
    """Loads a checkpoint that must have exactly the tensors of this class of Transformers."""
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    return model


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def decaying_matrices(parameters, weight_decay):
    """Groups for an optimizer, in which only the matrices decay."""
    return [
        {"params": each, "weight_decay": weight_decay * (each.ndim == 2)} for each in parameters
    ]


def take_step(model, inputs, optimizers, max_norm=torch.inf):
    """Returns the loss, and the gradients' norm before clipping."""
    loss = model(**inputs).loss
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return loss.item(), norm.item()


def assert_same_fill_mask(name, texts, tolerance, model=None):
    """`{}` in a text is a mask. Transformers runs `model`, or else loads `name` as we do.

    Returns our candidates and the pipeline's, for each mask.
    """
    fill = pipeline("fill-mask", model or name, tokenizer=AutoTokenizer.from_pretrained(name))
    filled = [text.replace("{}", fill.tokenizer.mask_token) for text in texts]
    ours, theirs = run("burn-bert-mlm fill-mask", *filled, model_name_or_path=name), []
    for text, with_masks in zip(texts, filled, strict=True):
        theirs += fill(with_masks) if text.count("{}") > 1 else [fill(with_masks)]
    for our_mask, their_mask in zip(ours, theirs, strict=True):
        assert [(each["token"], each["token_str"], each["score"]) for each in our_mask] == [
            (each["token"], each["token_str"], pytest.approx(each["score"], abs=tolerance))
            for each in their_mask
        ]
    return ours, theirs


def in_transformers_4(script, folders, **variables):
    """Runs a script that prints Transformers' version and its results, and returns those."""
    older = os.environ | {"PYTHONPATH": str(TARGET / "python/transformers4")} | variables
    output = subprocess.check_output([sys.executable, script.__file__, *folders], env=older)
    version, results = json.loads(output)
    assert (version[0], transformers.__version__[0]) == ("4", "5")
    return results
