"""The manual's way from a finetuned export to ONNX Runtime."""

import json
import re

import labelled
import pytest
from bench.commands import ROOT, run
from scipy.special import softmax
from test_families import start  # noqa: F401

TEXTS = ["a", "the owl lives in the old barn by the river, and it hunts there at night"]


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_onnx_runtime_gives_the_scores_of_predict(start, tmp_path, monkeypatch, family):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    start(family, tmp_path / "start")
    rows = labelled.records("texts", "train", 20)
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = {"train_file": "rows.jsonl", "seeds": 1, "learning_rate": 1e-3, "max_steps": 2}
    run("burn-bert-mlm finetune", model_name_or_path="start", output_dir="intents", **flags)

    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/inference.md").read_text(), re.S)
    names = {}
    exec(snippet, names)
    inputs = names["tokenizer"](TEXTS * 2, padding=True, return_tensors="np")
    (logits,) = names["session"].run(None, dict(inputs))
    answers = run("burn-bert-mlm predict", *TEXTS * 2, model_name_or_path="intents")
    scores = [answer["score"] for answer in answers]
    assert softmax(logits, -1).max(-1) == pytest.approx(scores, abs=1e-5)
