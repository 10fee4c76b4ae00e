"""Training with Open MPI across network namespaces."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from bench.commands import ROOT, argv, logged, run, write_shards
from bench.hosts import hosts

TIMEOUT = 5
BATCH = 8


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    work = tmp_path_factory.mktemp("data")
    text = ROOT / "fixtures/corpus.txt"
    run("vocab-train", text, output_dir=work / "vocab", vocab_size=700)
    return write_shards(text, work / "vocab", work / "shards", max_seq_length=32)


def command(shards, folder, ranks, **flags):
    flags |= {"hidden_size": 64, "optim": "muon", "learning_rate": 1e-3, "dropout": 0.1}
    flags |= {"per_device_train_batch_size": BATCH // ranks, "logging_steps": 1, "threads": 1}
    flags |= {"precision": "f32", "device": "cpu", "ddp_timeout": TIMEOUT}
    return argv("burn-bert-mlm train", train_data=shards, output_dir=folder, **flags)


def finish(words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("count", [2, 4])
def test_the_losses_are_one_ranks(shards, tmp_path, count):
    finish(command(shards, tmp_path / "alone", 1, max_steps=20))
    with hosts(count, tmp_path) as network:
        finish(network.mpirun() + command(shards, tmp_path / "spread", count, max_steps=20))
    alone, spread = (logged(tmp_path / name, "loss") for name in ("alone", "spread"))
    assert len(alone) == 20 and spread == pytest.approx(alone, abs=1e-5)


def trainers(network, host):
    def is_trainer(process):
        try:
            return Path(f"/proc/{process}/comm").read_text() == "burn-bert-mlm\n"
        except OSError:
            return False

    return list(filter(is_trainer, network.processes(host)))


def newest_step(folder):
    return max((int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*")), default=0)


@pytest.mark.parametrize("count", [2, 4])
def test_a_rank_that_dies_hangs_or_loses_its_link_ends_the_job_which_resumes(
    shards, tmp_path, count
):
    out, unbroken = tmp_path / "out", tmp_path / "unbroken"
    with hosts(count, tmp_path) as network:

        def line(folder):
            return network.mpirun() + command(shards, folder, count, max_steps=200, save_steps=10)

        def send(number):
            os.kill(*trainers(network, count), number)

        # mpirun waits for a lost host until TCP gives up, which by default takes 15 minutes.
        for host in range(1, count + 1):
            retries = "echo 5 > /proc/sys/net/ipv4/tcp_retries2"
            subprocess.run([*network.inside(host), "sh", "-c", retries], check=True)
        finish(line(unbroken))
        for harm, waits in [
            (lambda: send(signal.SIGKILL), False),
            (lambda: send(signal.SIGSTOP), True),
            (lambda: network.set_link(count, "down"), True),
        ]:
            before = newest_step(out)
            job = subprocess.Popen(
                line(out), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
            while newest_step(out) == before:
                assert job.poll() is None, job.communicate()
                time.sleep(0.005)
            harm()
            deadline = time.monotonic() + TIMEOUT + 10
            while any(trainers(network, host) for host in range(1, count + 1)):
                assert time.monotonic() < deadline, "a rank is still waiting"
                time.sleep(0.1)
            assert job.wait(60) != 0 and not (out / "trainer_state.json").exists()
            os.set_blocking(job.stderr.fileno(), False)
            said = job.stderr.buffer.read().decode()
            assert ("nothing has come from the other ranks for 5s" in said) == waits, said
            network.set_link(count, "up")
        finish(line(out))
    for name in ("model.safetensors", "metrics.csv"):
        assert (out / name).read_bytes() == (unbroken / name).read_bytes()
