"""Real output validates against `schemas/`."""

import json
import tomllib

import jsonschema
import labelled
from bench.commands import ROOT, run

SMALL_STEP = {"model_size": "tiny", "per_device_train_batch_size": 2}


def test_every_manifest_report_and_recipe(shards, text, vocab, tmp_path):
    folder, model = shards(), {"model_name_or_path": tmp_path / "model"}
    run("corpus-split", text, output_dir=tmp_path / "split")
    flags = {"like": text, "exclude": ROOT / "LICENSE", "output_dir": tmp_path / "clean"}
    run("corpus-clean", text, ROOT / "LICENSE", ROOT / "fixtures/cleaned/1/pages.jsonl", **flags)
    removed = (tmp_path / "clean/removed.jsonl").read_text()
    removed += (ROOT / "fixtures/cleaned/1/clean/removed.jsonl").read_text()
    dry = {"train_data": folder, "output_dir": tmp_path / "dry", "dry_run": True}
    trained = run(
        "burn-bert-mlm train",
        train_data=folder,
        eval_data=folder,
        output_dir=tmp_path / "model",
        max_steps=2,
    )
    (tmp_path / "task").mkdir()
    files, *_ = labelled.write(tmp_path / "task", "words", 9, 9)
    (tmp_path / "task/task.toml").write_text("max-steps = 1\nseeds = 1\n")
    (tmp_path / "pairs.csv").write_text("good,bad,group\nthe owl,owl the,order\n")
    pairs, tagger = {"pairs": tmp_path / "pairs.csv"}, tmp_path / "tagger"
    measures = {"tasks": tmp_path / "task", "output_dir": tmp_path / "compared", **pairs}
    outputs = [
        (
            "burn-bert-mlm-finetune",
            run("burn-bert-mlm finetune", output_dir=tagger, max_steps=1, **files, **model),
        ),
        ("burn-bert-mlm-predict", run("burn-bert-mlm predict", "a b", model_name_or_path=tagger)),
        ("burn-bert-mlm-compare", run("burn-bert-mlm compare", tmp_path / "model", **measures)),
        ("burn-bert-mlm-score-pairs", run("burn-bert-mlm score", **pairs, **model)),
        (
            "burn-bert-mlm-score-candidates",
            run("burn-bert-mlm score", "{a|the} owl", candidates=True, **model),
        ),
        ("recipe", {"burn-bert-mlm": {"learning-rate": [1e-3, 2e-3], "task": "tokens"}}),
        ("burn-bert-mlm-train", trained),
        ("burn-bert-mlm-train-dry-run", run("burn-bert-mlm train", **dry)),
        *(("removed", json.loads(line)) for line in removed.splitlines()),
        ("eval_results", run("burn-bert-mlm eval", eval_data=folder, **model)),
        ("vocab-check", run("vocab-check", vocab, tmp_path / "model", corpus=ROOT / "LICENSE")),
        ("vocab-check-explain", run("vocab-check", explain="id-gap")),
        ("burn-bert-mlm-check-device", run("burn-bert-mlm check-device", **SMALL_STEP)),
        (
            "burn-bert-mlm-score-lines",
            run("burn-bert-mlm score", "a", "", each_line=True, **model),
        ),
        ("recipe", {"burn-bert-mlm": {"max_steps": 3}}),
        ("hdf5-loader-state", json.loads((ROOT / "fixtures/formats/1/loader.json").read_text())),
        *(
            (f"burn-bert-mlm-{c}", run(f"burn-bert-mlm {c}", "a [MASK]", **model))
            for c in ("fill-mask", "score")
        ),
        *(
            (f"hdf5-loader-{c}", run(f"hdf5-loader {c}", folder))
            for c in ("inspect", "verify", "dump", "bench")
        ),
        *(
            ("recipe", tomllib.loads(path.read_text()))
            for path in (ROOT / "tools/recipes").iterdir()
        ),
    ]
    stored = [path for place in (folder, vocab, tmp_path) for path in place.rglob("*.json")]
    outputs += [
        (p.stem, json.loads(p.read_text()))
        for p in stored
        if not p.stem.startswith(("config", "tokenizer", "special_tokens"))
    ]
    for name, output in outputs:
        jsonschema.validate(output, json.loads((ROOT / f"schemas/{name}.schema.json").read_text()))
    schemas = {path.name.split(".")[0] for path in (ROOT / "schemas").iterdir()}
    assert schemas == {name for name, _ in outputs}
