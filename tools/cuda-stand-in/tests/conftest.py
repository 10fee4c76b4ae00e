"""Fixtures for the tests of the CUDA build, which run on the stand-in."""

import json
import os
import shutil

import pytest
from bench.commands import attempt, logged, run, write_shards
from bench.stand_in import KERNELS, environment
from labelled import fixture_lines, write_lines

# Two heads of 32, so that half precision takes the fused attention. The stand-in's time grows with
# the tokens, so the batch is small.
SMALL = {"hidden_size": 64, "per_device_train_batch_size": 2}
# With these flags `check-device` compares the operations, and times no step.
TINY = {"model_size": "tiny", "per_device_train_batch_size": 0}


def card_for(precision):
    """The stand-in, or under `just test-card` the real card. For fp16 either acts as a Turing."""
    if "BERTSMITH_REAL_CARD" in os.environ:
        return os.environ | ({"BERTSMITH_CUDA_ARCH": "75"} if precision == "fp16" else {})
    return environment(architecture=75) if precision == "fp16" else environment()


def command(line, *arguments, env=None, **flags):
    """Runs one of our commands on a card."""
    env = env or card_for(flags.get("precision"))
    return attempt(line, *arguments, env=env, quiet=False, **flags)


def report(line, *arguments, **flags):
    """Runs a command that must succeed without a warning, and so without a fallback."""
    done = command(line, *arguments, **flags)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def short_run(shards, folder, **flags):
    """Trains a small model for three steps, which may fail or warn."""
    flags = SMALL | {"max_steps": 3, "logging_steps": 1} | flags
    return command("burn-bert-mlm train", train_data=shards, output_dir=folder, **flags)


def losses_and_norms(folder):
    return logged(folder, "loss", "grad_norm")


def trainer_state(folder):
    return json.loads((folder / "trainer_state.json").read_text())


def set_loss_scale(checkpoint, scale):
    state = trainer_state(checkpoint)
    state["loss_scale"]["scale"] = scale
    (checkpoint / "trainer_state.json").write_text(json.dumps(state))


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("text") / "a.txt", fixture_lines("corpus.txt", 150))


@pytest.fixture(scope="session")
def vocab(text):
    run("vocab-train", text, output_dir=text.parent / "vocab", vocab_size=301)
    return text.parent / "vocab"


@pytest.fixture(scope="session")
def shards(text, vocab):
    return write_shards(text, vocab, text.parent / "shards", max_seq_length=80)


@pytest.fixture
def repeated(text, vocab, tmp_path):
    """Gives shards of the text, repeated so many times."""

    def write(times):
        (tmp_path / "long.txt").write_text(text.read_text() * times)
        return write_shards(tmp_path / "long.txt", vocab, tmp_path / "many")

    return write


@pytest.fixture
def edited_kernels(tmp_path):
    """An environment in which the kernels are compiled with one change."""

    def edit(file, old, new):
        folder = shutil.copytree(KERNELS, tmp_path / "kernels")
        source = (folder / file).read_text()
        assert source.count(old) == 1
        (folder / file).write_text(source.replace(old, new))
        return environment() | {"BERTSMITH_KERNELS": str(folder)}

    return edit
