"""What does not fit into a card's memory is cut into parts, and gives the same numbers."""

import json

import pytest
from bench.stand_in import environment
from conftest import command, losses_and_norms, report, short_run
from labelled import write_lines

CARDS = {"small": {}, "overcommitted": {"overcommit": 1}}


def assert_cut_up(done, trace):
    assert done.returncode == 0 and "do not fit into the GPU's memory" in done.stderr, done.stderr
    assert "spill" not in trace.read_text()


@pytest.mark.parametrize("card", CARDS)
def test_a_batch_that_does_not_fit_is_taken_in_several_passes(repeated, tmp_path, card):
    many = repeated(6)
    flags = {"per_device_train_batch_size": 16, "max_steps": 2, "precision": "f32", "dropout": 0.1}
    flags |= {"learning_rate": 1e-3, "lr_scheduler_type": "constant", "optim": "adamw"}
    env = environment(memory=13 << 20, trace=tmp_path / "trace", **CARDS[card])
    assert_cut_up(short_run(many, tmp_path / "cuda", env=env, **flags), tmp_path / "trace")
    short_run(many, tmp_path / "cpu", device="cpu", **flags)
    expected = losses_and_norms(tmp_path / "cpu")
    assert losses_and_norms(tmp_path / "cuda") == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def modernbert(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modernbert")
    flags = {"model_type": "modernbert", "max_position_embeddings": 1024, "max_steps": 1}
    assert short_run(shards, folder, device="cpu", precision="f32", **flags).returncode == 0
    return folder


@pytest.mark.parametrize("card", CARDS)
def test_one_long_text_late_in_finetuning_and_in_predicting(modernbert, tmp_path, card):
    """The last batch has fewer tokens than the first, and its attention needs far more memory."""
    lengths = [100] * 8 + [520, 3, 3, 3, 3, 3, 3, 3]
    rows = [{"text": "the " * size, "label": "ab"[at % 2]} for at, size in enumerate(lengths)]
    file = write_lines(tmp_path / "rows.jsonl", map(json.dumps, rows))
    flags = {"model_name_or_path": modernbert, "train_file": file, "validation_file": file}
    flags |= {"learning_rate": 1e-4, "seeds": 1, "logging_steps": 1, "num_train_epochs": 2}
    flags |= {"per_device_train_batch_size": 8, "max_seq_length": 1024, "precision": "f32"}
    env = environment(memory=22 << 20, trace=tmp_path / "trace", **CARDS[card])

    def figures(device):
        folder = tmp_path / device
        using = {"device": device, "env": env}
        tuned = command("burn-bert-mlm finetune", output_dir=folder, **using, **flags)
        if device == "cuda":
            assert_cut_up(tuned, tmp_path / "trace")
        using |= {"model_name_or_path": folder, "input": file, "precision": "f32"}
        using["env"] = env | {"STAND_IN_MEMORY": str(12 << 20)}
        predicted = command("burn-bert-mlm predict", **using)
        if device == "cuda":
            assert_cut_up(predicted, tmp_path / "trace")
        scores = [own["score"] for own in json.loads(predicted.stdout)]
        return losses_and_norms(folder / "trials/rate-1e-4-seed-42") + scores

    assert figures("cuda") == pytest.approx(figures("cpu"), rel=3e-4)


def test_an_evaluation_that_does_not_fit_is_taken_in_parts(modernbert, repeated, tmp_path):
    flags = {"model_name_or_path": modernbert, "eval_data": repeated(6)}
    env = environment(memory=16 << 20, trace=tmp_path / "trace")
    done = command("burn-bert-mlm eval", env=env, precision="f32", **flags)
    assert_cut_up(done, tmp_path / "trace")
    expected = report("burn-bert-mlm eval", device="cpu", **flags)
    for name in ("eval_loss", "eval_accuracy"):
        assert json.loads(done.stdout)[name] == pytest.approx(expected[name], rel=1e-4)


def test_a_dry_run_gives_the_cards_memory(shards, tmp_path):
    done = short_run(shards, tmp_path / "model", dry_run=True, model_size="tiny")
    assert done.returncode == 0 and not (tmp_path / "model").exists(), done.stderr
    found = json.loads(done.stdout)
    assert 0 < found["peak_memory_bytes"] != found["peak_host_memory_bytes"]


@pytest.mark.parametrize(
    "sizes",
    [{"intermediate_size": 8192}, {"num_hidden_layers": 125}],
    ids=["activations", "weights"],
)
def test_a_full_card_names_the_flags_that_help(repeated, tmp_path, sizes):
    many, flags = repeated(300), sizes | {"per_device_train_batch_size": 4}
    done = short_run(many, tmp_path / "model", env=environment(memory=25 << 20), **flags)
    assert done.returncode == 2 and "is out of memory" in done.stderr, done.stderr
    assert "--gradient-checkpointing" in done.stderr and "panicked" not in done.stderr
