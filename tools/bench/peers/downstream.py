"""Finetuning with `Trainer`, and pseudo-log-likelihoods with PyTorch."""

import json
import tempfile
import time
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from seqeval.metrics import f1_score
from sklearn import metrics
from transformers import (
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
    set_seed,
)

from bench.peers.rows import read

TOKENS_PER_BATCH = 2048


def tagged(tokenizer: Any, words: list[str], classes: list[int]) -> dict[str, Any]:
    """Each word's class is at its first token. One that has no token is the unknown token."""
    words = [word if tokenizer.tokenize(word) else tokenizer.unk_token for word in words]
    encoded = tokenizer(words, is_split_into_words=True)
    owners = encoded.word_ids()
    labels = [
        -100 if owner in (None, before) else classes[owner]
        for before, owner in zip([None, *owners], owners, strict=False)
    ]
    return {**encoded, "labels": labels}


def finetune(
    name: str, train_file: str, validation_file: str, rate: float, seed: int, epochs: float
) -> dict[str, float]:
    """One run with dynamic padding. Its seconds leave out the imports and the tokenizing."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    train, validation = read(train_file), read(validation_file)
    has_words = isinstance(train[0][0], list)
    has_sets = isinstance(train[0][1], frozenset)
    labels = sorted(
        {one for _, label in train for one in (label if has_words or has_sets else [label])}
    )

    def encode(text: Any, label: Any) -> dict[str, Any]:
        if has_words:
            return tagged(tokenizer, text, [labels.index(tag) for tag in label])
        answer = [float(one in label) for one in labels] if has_sets else labels.index(label)
        return {**tokenizer(text, truncation=True, max_length=512), "labels": answer}

    train_rows, validation_rows = ([encode(*row) for row in rows] for rows in (train, validation))
    kind = AutoModelForTokenClassification if has_words else AutoModelForSequenceClassification
    collator = DataCollatorForTokenClassification if has_words else DataCollatorWithPadding
    started = time.perf_counter()
    set_seed(seed)
    # A run that diverges would otherwise crawl through denormal numbers.
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=32,
            learning_rate=rate,
            num_train_epochs=epochs,
            warmup_steps=0.1,
            seed=seed,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            use_cpu=True,
        )
        model = kind.from_pretrained(name, num_labels=len(labels))
        trainer = Trainer(model, arguments, collator(tokenizer), train_rows)
        trainer.train()
        output = trainer.predict(validation_rows)
    seconds = time.perf_counter() - started

    if has_sets:
        micro, macro = (
            metrics.f1_score(
                output.label_ids, output.predictions > 0, average=average, zero_division=0
            )
            for average in ("micro", "macro")
        )
        return {"score": micro, "macro_f1": macro, "seconds": seconds}
    names, expected = np.array(labels), [label for _, label in validation]
    predicted = names[output.predictions.argmax(-1)]
    if not has_words:
        return {"score": metrics.accuracy_score(expected, predicted), "seconds": seconds}
    tags = [list(row[own != -100]) for row, own in zip(predicted, output.label_ids, strict=True)]
    if "O" in labels:
        return {"score": f1_score(expected, tags), "seconds": seconds}
    return {"score": metrics.accuracy_score(sum(expected, []), sum(tags, [])), "seconds": seconds}


def log_likelihoods(model: Any, tokenizer: Any, texts: list[str], word_l2r: bool) -> list[float]:
    """Masked copies of one length share a batch, and the head runs on the targets only."""
    copies = []
    for index, text in enumerate(texts):
        encoded = tokenizer(text)
        ids, owners = encoded["input_ids"], encoded.word_ids()
        for at in range(1, len(ids) - 1):
            end = at + (owners[at:].count(owners[at]) if word_l2r else 1)
            masked = ids[:at] + [tokenizer.mask_token_id] * (end - at) + ids[end:]
            copies.append((masked, at, ids[at], index))
    sums = torch.zeros(len(texts), dtype=torch.float64)
    copies.sort(key=lambda copy: len(copy[0]))
    for length, group in groupby(copies, key=lambda copy: len(copy[0])):
        columns = (torch.tensor(column) for column in zip(*group, strict=True))
        rows = -(-TOKENS_PER_BATCH // length)
        for batch in zip(*(column.split(rows) for column in columns), strict=True):
            inputs, positions, labels, indices = batch
            with torch.inference_mode():
                states = model.bert(inputs).last_hidden_state[range(len(inputs)), positions]
                losses = torch.nn.functional.cross_entropy(
                    model.cls(states), labels, reduction="none"
                )
            sums.index_add_(0, indices, -losses.double())
    return list(sums.tolist())


def score_pairs(name: str, path: str) -> dict[str, Any]:
    """Its seconds leave out the imports and the loading of the model."""
    model, tokenizer = (
        AutoModelForMaskedLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    pairs = [json.loads(line) for line in Path(path).read_text().splitlines()]
    texts = [pair[key] for pair in pairs for key in ("sentence_good", "sentence_bad")]
    started = time.perf_counter()
    scores = log_likelihoods(model.eval(), tokenizer, texts, False)
    return {"scores": scores, "seconds": time.perf_counter() - started}
