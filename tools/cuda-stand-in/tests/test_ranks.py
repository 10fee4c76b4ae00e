"""Two ranks on two cards follow one rank, through NCCL and through the host."""

import functools
import os
import subprocess
import tempfile

import pytest
from bench.commands import argv
from bench.stand_in import environment
from conftest import losses_and_norms, set_loss_scale, trainer_state

MPIRUN = "mpirun -n 2 --allow-run-as-root --oversubscribe --bind-to none --timeout 300"
LOCAL_ONLY = "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
FLAGS = {"hidden_size": 64, "max_steps": 4, "logging_steps": 1, "dropout": 0.1, "optim": "muon"}
FLAGS |= {"learning_rate": 1e-3, "lr_scheduler_type": "constant", "device": "cuda"}
FLAGS |= {"precision": "f32", "per_device_train_batch_size": 2, "ddp_timeout": "2m", "quiet": False}


def train_into(parent, shards, name, env, launcher="", **flags):
    """Returns the finished process, and the losses and norms if it succeeded."""
    folder = parent / name
    words = argv("burn-bert-mlm train", train_data=shards, output_dir=folder, **FLAGS | flags)
    with tempfile.TemporaryDirectory() as meetings:
        env = env | {"STAND_IN_MEETINGS": meetings}
        done = subprocess.run(launcher.split() + words, env=env, capture_output=True, text=True)
    return done, None if done.returncode else losses_and_norms(folder)


@pytest.fixture
def train(shards, tmp_path):
    return functools.partial(train_into, tmp_path, shards)


@pytest.fixture(scope="session")
def alone(shards, tmp_path_factory):
    """Gives the losses and norms of one rank that has the rows of two."""

    @functools.cache
    def expected(**flags):
        flags |= {"per_device_train_batch_size": 4}
        _, figures = train_into(
            tmp_path_factory.mktemp("one"), shards, "run", environment(), **flags
        )
        return pytest.approx(figures, rel=2e-2 if flags.get("precision") == "bf16" else 1e-5)

    return expected


@pytest.mark.parametrize(
    "flags",
    [{"model_type": "modernbert", "gradient_checkpointing": True}, {"precision": "bf16"}],
    ids=["f32", "bf16"],
)
def test_one_rank_for_each_card_and_resuming(train, alone, tmp_path, flags):
    done, figures = train("whole", environment(cards=2), ranks="auto", **flags)
    assert "2 ranks of" in done.stderr and "NCCL 2.28 sums" in done.stderr, done.stderr
    assert "warning" not in done.stderr and figures == alone(**flags), done.stderr
    for steps in (2, 4):
        train("resumed", environment(cards=2), ranks="auto", max_steps=steps, **flags)
    whole, resumed = (tmp_path / name / "model.safetensors" for name in ("whole", "resumed"))
    assert whole.read_bytes() == resumed.read_bytes()


def test_an_overflow_skips_the_step_on_all_ranks_alike(train, tmp_path):
    def after_overflows(name, **flags):
        turings = environment(architecture=75, cards=2)
        train(name, turings, precision="fp16", max_steps=1, **flags)
        set_loss_scale(tmp_path / name / "checkpoint-1", 2**24)
        done, figures = train(name, turings, precision="fp16", max_steps=12, **flags)
        assert done.returncode == 0 and "overflowed in fp16" in done.stderr, done.stderr
        return trainer_state(tmp_path / name)["skipped_steps"], figures

    skipped, figures = after_overflows("one", per_device_train_batch_size=2)
    assert 0 < skipped < 9
    on_two = after_overflows("two", ranks=2, per_device_train_batch_size=1)
    assert on_two == (skipped, pytest.approx(figures, rel=5e-3))


def test_under_mpi(train, alone):
    done, figures = train("two", environment(cards=2), f"{MPIRUN} {LOCAL_ONLY}")
    assert "NCCL 2.28 sums" in done.stderr and figures == alone(), done.stderr


def test_the_sum_starts_during_the_backward_pass(train, tmp_path):
    # Both ranks write the trace, and each the same lines.
    env = environment(cards=2, trace=tmp_path / "trace")
    train("two", env, ranks=2, max_steps=1, optim="adamw", num_hidden_layers=4)
    kinds = [line.split()[0] for line in (tmp_path / "trace").read_text().splitlines()]
    last_product = len(kinds) - kinds[::-1].index("product")
    # Two are the check at the start.
    assert kinds[:last_product].count("collective") - 2 >= 6


def test_a_sum_that_starts_before_its_gradient_is_ready_is_caught(train):
    done, _ = train("two", environment(cards=2, ignore_wait=1), ranks=2)
    assert done.returncode == 2
    assert "ncclAllReduce: reads memory without being ordered after" in done.stderr


def test_the_host_sums_where_nccl_is_missing_or_wrong(train, alone):
    expected = alone()
    # Only the tests' own Python has NVIDIA's wheel.
    without = environment("driver", "nvrtc", "cublas", cards=2) | {"PATH": os.defpath}
    for name, env, cause in [
        ("missing", without, "pip install nvidia-nccl-cu13"),
        ("wrong", environment(cards=2, wrong_sum=1), "gets a sum of known values wrong"),
        ("one card", environment(), "invalid usage"),
    ]:
        done, figures = train(name, env, ranks=2)
        assert "summed on the host" in done.stderr and cause in done.stderr, done.stderr
        assert figures == expected


def test_the_host_sums_where_nccl_hangs(train, alone):
    expected = alone()
    for hang, variables, words in [
        ("1", {}, "a first exchange within 3s. Try again with NCCL_P2P_DISABLE=1"),
        ("always", {"NCCL_P2P_DISABLE": "1"}, "a first exchange within 3s. Set NCCL_DEBUG=INFO"),
        ("init", {}, "on rank 0, NCCL has not joined the ranks within 3s"),
        ("init-last", {}, "on rank 1, NCCL has not joined the ranks within 3s"),
    ]:
        env = environment(cards=2, nccl_hang=hang) | variables
        done, figures = train(hang, env, ranks=2, nccl_timeout=3)
        assert done.stderr.count("summed on the host") == 1 and words in done.stderr, done.stderr
        assert figures == expected


def test_both_remedies_for_a_hang_work(train, alone):
    expected, env = alone(), environment(cards=2, nccl_hang=1)
    for words, variables, backend in [
        ("NCCL 2.28 sums", {"NCCL_P2P_DISABLE": "1"}, "nccl"),
        ("the host sums", {}, "host"),
    ]:
        done, figures = train(backend, env | variables, ranks=2, ddp_backend=backend)
        assert words in done.stderr and "warning" not in done.stderr, done.stderr
        assert figures == expected


@pytest.mark.parametrize(
    ("hang", "backend", "words"),
    [("1", "nccl", "NCCL cannot be used"), ("abort", "auto", "NCCL has left a GPU unusable")],
)
def test_a_hang_ends_the_job_where_the_host_cannot_take_over(train, hang, backend, words):
    env = environment(cards=2, nccl_hang=hang)
    done, _ = train("two", env, ranks=2, ddp_backend=backend, nccl_timeout=3)
    assert done.returncode == 2 and done.stderr.count("error:") == 1, done.stderr
    assert words in done.stderr and "--ddp-backend host" in done.stderr, done.stderr


def test_idle_cards_are_named(train):
    done, _ = train("two", environment(cards=3), ranks=2, max_steps=1)
    assert done.stderr.count("1 of this machine's 3 cards will be idle") == 1, done.stderr
