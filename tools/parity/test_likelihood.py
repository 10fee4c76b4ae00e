"""Minimal pairs and bits per byte against PyTorch."""

import json
import lzma
import math

import pytest
from bench.commands import run
from bench.harness import GOOGLE_TINY as TINY
from bench.peers.downstream import log_likelihoods
from transformers import AutoModelForMaskedLM, AutoTokenizer

TEXTS = [
    "The unbelievably souvenir-laden traveller lost her hummingbird.",
    "Zoë's antidisestablishmentarianism, however, didn't persuade anyone.",
]


@pytest.fixture(scope="module")
def tiny():
    return AutoModelForMaskedLM.from_pretrained(TINY).eval(), AutoTokenizer.from_pretrained(TINY)


@pytest.mark.parametrize("pll", ["original", "word-l2r"])
def test_blimp(data, tiny, tmp_path, pll):
    with lzma.open(data / "tasks/blimp.jsonl.xz", "rt") as file:
        lines = file.readlines()[::67]
    (tmp_path / "pairs.jsonl").write_text("".join(lines))
    flags = {"pairs": tmp_path / "pairs.jsonl", "pll": pll}
    report = run("burn-bert-mlm score", model_name_or_path=TINY, **flags)
    pairs, scores = [json.loads(line) for line in lines], {}
    for side in ("good", "bad"):
        texts = [pair[f"sentence_{side}"] for pair in pairs]
        scores[side] = log_likelihoods(*tiny, texts, pll == "word-l2r")
        assert [own[side] for own in report["scores"]] == pytest.approx(scores[side], abs=1e-3)
    right = [good > bad for good, bad in zip(scores["good"], scores["bad"], strict=True)]
    assert report["accuracy"] == pytest.approx(sum(right) / len(right))
    assert set(report["groups"]) == {pair["linguistics_term"] for pair in pairs}


def test_bits_per_byte(tiny, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(TEXTS))
    (entry,) = run("burn-bert-mlm compare", TINY, text=tmp_path / "text.txt")
    original, word_l2r = (
        -sum(log_likelihoods(*tiny, TEXTS, own)) / math.log(2) / len("".join(TEXTS).encode())
        for own in (False, True)
    )
    assert entry["bits_per_byte"] == pytest.approx(word_l2r, abs=1e-4) != original
