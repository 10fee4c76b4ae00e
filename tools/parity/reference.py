"""Reads shards with h5py alone, and runs stock Transformers on them."""

import h5py
import numpy as np
import torch
from bench.peers.training import target_logits
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM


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
    """Odd sizes, no dropout, and no bias or gain left at a value that would hide a mistake."""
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
    model = kind(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model
