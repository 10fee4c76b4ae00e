"""Fixtures for the tests of the CUDA build, which run on the stand-in."""

import csv
import json
import os
import shutil
import subprocess

import pytest
from bench.commands import ROOT, argv, run
from bench.stand_in import KERNELS, environment

# Two heads of 32, so that half precision takes the fused attention.
SMALL = {"hidden_size": 64, "per_device_train_batch_size": 4}


def card_for(precision):
    """The stand-in, or under `just test-card` the real card. For fp16 either acts as a Turing."""
    if "BERTSMITH_REAL_CARD" in os.environ:
        return os.environ | ({"BERTSMITH_CUDA_ARCH": "75"} if precision == "fp16" else {})
    return environment(architecture=75) if precision == "fp16" else environment()


def command(line, *arguments, env=None, **flags):
    """Runs one of our commands on a card."""
    words = [word for word in argv(line, *arguments, **flags) if word != "--quiet"]
    env = env or card_for(flags.get("precision"))
    return subprocess.run(words, env=env, capture_output=True, text=True)


def report(line, *arguments, **flags):
    """The same, for one that must succeed on the device that it is asked for, without a warning."""
    done = command(line, *arguments, **flags)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def logged(folder, *columns):
    with open(folder / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    return [float(row[column]) for column in columns for row in rows if row[column]]


def set_loss_scale(checkpoint, scale):
    path = checkpoint / "trainer_state.json"
    state = json.loads(path.read_text())
    state["loss_scale"]["scale"] = scale
    path.write_text(json.dumps(state))


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    lines = (ROOT / "fixtures/corpus.txt").read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:150]))
    return path


@pytest.fixture(scope="session")
def shards(text):
    run("vocab-train", text, output_dir=text.parent / "vocab", vocab_size=301)
    folder = text.parent / "shards"
    run("shard-writer", text, tokenizer=text.parent / "vocab", output_dir=folder, max_seq_length=80)
    return folder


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
