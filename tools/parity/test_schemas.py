"""Real output validates against `schemas/`."""

import json
import subprocess
import tomllib

import jsonschema
import labelled
from bench.commands import BIN, ROOT, pretrain, run

SMALL_STEP = {"model_size": "tiny", "per_device_train_batch_size": 2}


def validator(path):
    schema = json.loads(path.read_text())
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


def test_every_manifest_report_and_recipe(shards, text, vocab, tmp_path):
    folder, model = shards(), {"model_name_or_path": tmp_path / "model"}
    run("corpus-split", text, output_dir=tmp_path / "split")
    flags = {"like": text, "exclude": ROOT / "LICENSE", "output_dir": tmp_path / "clean"}
    run("corpus-clean", text, ROOT / "LICENSE", ROOT / "fixtures/cleaned/1/pages.jsonl", **flags)
    removed = (tmp_path / "clean/removed.jsonl").read_text()
    removed += (ROOT / "fixtures/cleaned/1/clean/removed.jsonl").read_text()
    trained = pretrain(folder, tmp_path / "model", eval_data=folder, max_steps=2)
    (tmp_path / "task").mkdir()
    files, *_ = labelled.write(tmp_path / "task", "words", 9, 9)
    (tmp_path / "task/task.toml").write_text("max-steps = 1\nseeds = 1\n")
    (tmp_path / "pairs.csv").write_text("good,bad,group\nthe owl,owl the,order\n")
    pairs, tagger = {"pairs": tmp_path / "pairs.csv"}, tmp_path / "tagger"
    measures = {"tasks": tmp_path / "task", "output_dir": tmp_path / "compared", **pairs}
    outputs = [
        ("burn-bert-mlm-train", trained),
        ("burn-bert-mlm-train-dry-run", pretrain(folder, tmp_path / "dry", dry_run=True)),
        ("eval_results", run("burn-bert-mlm eval", eval_data=folder, **model)),
        ("vocab-check", run("vocab-check", vocab, tmp_path / "model", corpus=ROOT / "LICENSE")),
        ("vocab-check-explain", run("vocab-check", explain="id-gap")),
        ("hdf5-loader-state", json.loads((ROOT / "fixtures/formats/1/loader.json").read_text())),
        ("recipe", {"burn-bert-mlm": {"learning-rate": [1e-3, 2e-3], "task": "tokens"}}),
        ("recipe", {"burn-bert-mlm": {"max_steps": 3}}),
    ]

    def add_report(command, *arguments, variant="", **flags):
        """A report's schema has the name of its command."""
        outputs.append((command.replace(" ", "-") + variant, run(command, *arguments, **flags)))

    add_report("burn-bert-mlm finetune", output_dir=tagger, max_steps=1, **files, **model)
    add_report("burn-bert-mlm predict", "a b", model_name_or_path=tagger)
    add_report("burn-bert-mlm embed", "a b", **model)
    alone = {"task": "embedding", "train_file": text, "output_dir": tmp_path / "embedder"}
    add_report("burn-bert-mlm finetune", max_steps=1, **alone, **model)
    add_report("burn-bert-mlm compare", tmp_path / "model", **measures)
    add_report("burn-bert-mlm check-device", **SMALL_STEP)
    add_report("burn-bert-mlm fill-mask", "a [MASK]", **model)
    add_report("burn-bert-mlm score", "a [MASK]", **model)
    add_report("burn-bert-mlm score", variant="-pairs", **pairs, **model)
    add_report("burn-bert-mlm score", "a", "", variant="-lines", each_line=True, **model)
    add_report(
        "burn-bert-mlm score", "{a|the} owl", variant="-candidates", candidates=True, **model
    )
    status = subprocess.check_output([BIN / "bertsmith", f"out={tmp_path}", "status", "--json"])
    outputs.append(("bertsmith-status", json.loads(status)))
    for command in ("inspect", "verify", "dump", "bench"):
        add_report(f"hdf5-loader {command}", folder)
    outputs += [("removed", json.loads(line)) for line in removed.splitlines()]
    recipes = (ROOT / "tools/recipes").iterdir()
    outputs += [("recipe", tomllib.loads(path.read_text())) for path in recipes]
    stored = [path for place in (folder, vocab, tmp_path) for path in place.rglob("*.json")]
    outputs += [
        (p.stem, json.loads(p.read_text()))
        for p in stored
        if not p.stem.startswith(("config", "tokenizer", "special_tokens", "modules", "sentence"))
    ]
    validators = {path.name.split(".")[0]: validator(path) for path in (ROOT / "schemas").iterdir()}
    for name, output in outputs:
        validators[name].validate(output)
    assert set(validators) == {name for name, _ in outputs}
