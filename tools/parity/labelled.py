"""Small labelled tasks from the fixtures, as files and as Transformers' batches."""

import json

from bench.commands import ROOT

KINDS = ["texts", "pairs", "values", "words"]
TAGS = ["B-A", "B-B", "I-A", "I-B", "O"]


def records(kind, side, count):
    """A word's tag follows from its length, so that spans are broken in every way."""
    lines = (ROOT / f"fixtures/mixture/ranking/{side}.tsv").read_text().splitlines()[:count]
    for query, passage, score in (line.replace("<sep>", "[SEP]").split("\t") for line in lines):
        label = ["low", "middle", "high"][int(2 * float(score))]
        words = query.split()
        yield {
            "texts": {"text": query, "label": ["x", "y", "z"][len(words) % 3]},
            "pairs": {"text": query, "text_pair": passage, "label": label},
            "values": {"text": query, "text_pair": passage, "label": float(score)},
            "words": {"tokens": words, "tags": [TAGS[len(word) % 5] for word in words]},
        }[kind]


def write(folder, kind, train, validation):
    """Returns the flags that name the two files, and their records."""
    flags, sides = {}, []
    for side, count in [("train", train), ("validation", validation)]:
        sides.append(list(records(kind, side, count)))
        flags[f"{side}_file"] = folder / f"{side}.jsonl"
        flags[f"{side}_file"].write_text("".join(json.dumps(row) + "\n" for row in sides[-1]))
    return flags, *sides
