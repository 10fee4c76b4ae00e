"""Small texts and labelled tasks from the fixtures, as files and as shards."""

import json

from bench.commands import ROOT, write_shards

KINDS = ["texts", "pairs", "values", "words"]
TAGS = ["B-A", "B-B", "I-A", "I-B", "O"]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def fixture_lines(name, count=None):
    return (ROOT / "fixtures" / name).read_text().splitlines()[:count]


def relevance_shards(folder, tokenizer, pairs=19, max_seq_length=40):
    """`pairs` is either lines of TSV, or the number of them to take from the fixtures."""
    lines = fixture_lines("mixture/relevance/train.tsv", pairs) if isinstance(pairs, int) else pairs
    table = write_lines(folder.with_suffix(".tsv"), lines)
    return write_shards(table, tokenizer, folder, task="relevance", max_seq_length=max_seq_length)


def records(kind, side, count):
    """A word's tag follows from its length, so that spans are broken in every way."""
    lines = fixture_lines(f"mixture/ranking/{side}.tsv", count)
    for query, passage, score in (line.replace("<sep>", "[SEP]").split("\t") for line in lines):
        label = ["low", "middle", "high"][int(2 * float(score))]
        words = query.split()
        yield {
            "texts": {"text": query, "label": ["x", "y", "z"][len(words) % 3]},
            "pairs": {"text": query, "text_pair": passage, "label": label},
            "values": {"text": query, "text_pair": passage, "label": float(score)},
            "words": {"tokens": words, "tags": [TAGS[len(word) % 5] for word in words]},
        }[kind]


def triplets(count):
    """Queries, each with a passage that holds it and two others. No text occurs twice."""
    lines = [" ".join(line.split()[:7]) for line in fixture_lines("corpus.txt", 400)]
    lines = list(dict.fromkeys(line for line in lines if len(line.split()) == 7))
    for index in range(count):
        query, more, *others = lines[4 * index : 4 * index + 4]
        yield {"query": query, "positive": f"{more} {query}", "negatives": others}


def write_rows(path, rows):
    return write_lines(path, map(json.dumps, rows))


def write(folder, kind, train, validation):
    """Returns the flags that name the two files, and their records."""
    flags, sides = {}, []
    for side, count in [("train", train), ("validation", validation)]:
        sides.append(list(records(kind, side, count)))
        flags[f"{side}_file"] = write_lines(folder / f"{side}.jsonl", map(json.dumps, sides[-1]))
    return flags, *sides
