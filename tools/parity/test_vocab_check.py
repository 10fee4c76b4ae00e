"""`vocab-check` against the readers whose disagreements it must predict."""

import collections
import json
import random

import pytest
from bench.commands import attempt
from reference import GOOGLE_MODELS
from tokenizers.models import WordPiece
from transformers.models.bert.tokenization_bert import load_vocab

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SPACES = " \t\xa0\x85\u2028\u2029\r\x0b\x0c\x1c\u3000"


def check(*targets):
    result = attempt("vocab-check", *targets)
    return result.returncode, json.loads(result.stdout)["targets"]


def damage(tokens, chance):
    at = chance.randrange(len(tokens) + 1)
    token, space = chance.choice(tokens), chance.choice(SPACES)
    with_space = [space, f"##{space}", token + space, space + token, f"new{space}", f"n{space}w"]
    new = chance.choice([token, f"{token}\n", "", *with_space, None])
    if new is None:
        tokens.remove(token)
    else:
        tokens.insert(at, new)


def readers_find_fault(path):
    """Whether a reader has a gap, a collision or no special token, or the readers differ."""
    text = path.read_bytes().decode()
    lines = text.removesuffix("\n").split("\n")
    readings = [
        WordPiece.read_file(str(path)),
        dict(load_vocab(path)),
        {line.strip(): index for index, line in enumerate(lines)},
        {line: index for index, line in enumerate(text.splitlines())},
        {line: index for index, line in enumerate(path.read_text("utf-8-sig").splitlines())},
        {line: index for index, line in enumerate(filter(None, text.splitlines()))},
    ]
    return any(
        sorted(ids.values()) != list(range(len(lines)))
        or ids != readings[0]
        or set(SPECIALS) - set(ids)
        for ids in readings
    )


def test_whatever_a_reader_trips_over_is_reported(tmp_path):
    chance, paths = random.Random(0), [tmp_path / f"{case}.txt" for case in range(3000)]
    for path in paths:
        tokens = [*SPECIALS, "a", "##a", "b", "##b", "ab", "é", "##é"]
        chance.shuffle(tokens)
        for _ in range(chance.randrange(3)):
            damage(tokens, chance)
        text = "\ufeff" * (chance.random() < 0.05) + "\n".join(tokens) + chance.choice(["\n", ""])
        path.write_bytes(
            text.replace("\n", chance.choice(["\n"] * 9 + ["\r\n"] * 3 + ["\r"])).encode()
        )

    verdicts = collections.Counter()
    for path, report in zip(paths, check(*paths)[1], strict=True):
        reported = any(finding["severity"] != "note" for finding in report["findings"])
        verdicts[faulty := readers_find_fault(path)] += 1
        assert reported or not faulty, path.read_bytes()
        # The other way round, only a carriage return may be reported that happens to do no harm.
        assert faulty or not reported or b"\r" in path.read_bytes(), (path.read_bytes(), report)
    assert min(verdicts[True], verdicts[False]) > 500


@pytest.mark.parametrize("name", GOOGLE_MODELS)
def test_googles_vocabularies_pass(name):
    status, [report] = check(name)
    warned = [finding["rule"] for finding in report["findings"] if finding["severity"] != "note"]
    # The multilingual one has five pairs such as U+2329 and U+3008, which are canonically equal.
    assert (status, warned) == (0, ["normalization-twins"] * 5 * ("multilingual" in name))


@pytest.mark.parametrize(
    ("name", "status", "rules"),
    [
        ("clean", 0, []),
        ("crlf", 0, ["crlf-line-ends"]),
        ("nfc_nfd_twin", 0, ["normalization-twins"]),
        ("bom", 1, ["byte-order-mark"]),
        ("dup_middle", 1, ["duplicate-token"]),
        ("dup_of_first_line", 1, ["duplicate-token"]),
        ("trailing_space_twin", 1, ["trimmed-collision"]),
        ("u2028", 1, ["trimmed-collision"]),
        ("one_blank", 1, ["empty-token"]),
        ("lone_cr", 1, ["lone-carriage-return"]),
        ("empty", 1, ["missing-special-token"] * 5),
        ("no_mask", 1, ["missing-special-token"]),
        ("no_specials", 1, ["missing-special-token"] * 5),
        ("json_as_txt", 1, ["wrong-format"]),
        ("sentencepiece_tsv", 1, ["wrong-format"]),
    ],
)
def test_small_vocabularies_with_one_defect(data, name, status, rules):
    found, [report] = check(data / "vocabs" / f"{name}.txt")
    worst = [
        f["rule"] for f in report["findings"] if f["severity"] == report["findings"][0]["severity"]
    ]
    assert (found, worst) == (status, rules)
