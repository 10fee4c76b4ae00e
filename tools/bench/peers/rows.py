"""The benchmarks' labelled files, for the peers."""

import csv
import lzma
from itertools import groupby
from typing import Any


def read(path: str) -> list[tuple[Any, Any]]:
    """Each text with its label or its set of labels, or each sentence's words and tags."""
    with (lzma.open if path.endswith(".xz") else open)(path, "rt", encoding="utf8") as file:
        if ".csv" in path:
            return [(row["text"], row["label"]) for row in csv.DictReader(file)]
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    if ".tsv" in path and "text" not in rows[0]:
        # GoEmotions has no header, and commas between its labels' ids.
        return [(text, frozenset(ids.split(","))) for text, ids, *_ in rows]
    if ".tsv" in path:
        text, label = (
            rows[0].index("text"),
            rows[0].index("label" if "label" in rows[0] else "category"),
        )
        return [(row[text], row[label]) for row in rows[1:]]
    sentences: list[tuple[Any, Any]] = []
    for has_text, lines in groupby(rows, key=any):
        words = list(lines)
        if ".conllu" in path:
            words = [[line[1], line[3]] for line in words if has_text and line[0].isdigit()]
        if has_text:
            sentences.append(([word for word, _ in words], [tag for _, tag in words]))
    return sentences
