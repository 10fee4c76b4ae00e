"""The wheel of `just wheel`, in a new environment outside the checkout and without Rust."""

import itertools
import json
import re
import subprocess
import sys
import zipfile
from importlib.metadata import version

import h5py
import pytest
from bench.commands import ROOT, TARGET
from bench.stand_in import STAND_IN, declared_kernels

(WHEEL,) = (TARGET / "wheels").glob("*.whl")
SHORT = "[vocab-train]\nvocab-size = 300\n[burn-bert-mlm]\nmax-steps = 3\n"


class Installed:
    """A virtual environment that is never activated, in a folder with a space in its name."""

    def __init__(self, folder, *requirements):
        self.bin = folder / "a venv/bin"
        subprocess.run([sys.executable, "-m", "venv", self.bin.parent], check=True)
        self.pip("install", "--quiet", *requirements)

    def pip(self, *arguments):
        return subprocess.check_output([self.bin / "python", "-m", "pip", *arguments], text=True)

    def run(self, line, cwd, status=0, **environment):
        program, *arguments = line.split()
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(cwd), **environment}
        done = subprocess.run(
            [self.bin / program, *arguments],
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("plain"), "--no-index", WHEEL)


@pytest.fixture(scope="session")
def cuda(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("cuda"), f"{WHEEL}[cuda]")


def on_a_card(*libraries, **settings):
    """The environment of a machine with the stand-in's driver, and these of its other libraries."""
    folders = ":".join(str(STAND_IN / name) for name in ("driver", *libraries))
    variables = {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_LIBRARY_PATH": folders, **variables}


def test_it_is_small_and_needs_only_the_c_library(plain):
    assert "-py3-none-manylinux_" in WHEEL.name and WHEEL.stat().st_size < 100e6
    names = zipfile.ZipFile(WHEEL).namelist()
    assert not [name for name in names if ".libs/" in name]
    programs = [plain.bin / name for name in re.findall(r"\.data/scripts/(.+)", "\n".join(names))]
    assert len(programs) == 8
    needed = subprocess.check_output(["ldd", *programs], text=True)
    assert set(re.findall(r"lib(\w+)\.so.* =>", needed)) <= {"c", "m", "gcc_s", "dl", "pthread"}


def test_it_has_the_recipes_samples_and_manual(plain):
    """Beside the checkout that built it, `bertsmith` would find a missing folder there."""
    for folder in ("docs", "schemas", "tools/recipes", "fixtures/formats", "fixtures/mixture"):
        roots = (ROOT / folder, plain.bin.parent / "share/bertsmith" / folder)
        own, installed = ({path.relative_to(root) for path in root.rglob("*")} for root in roots)
        assert own and installed == own


def test_the_main_job_gives_a_model_that_transformers_loads(plain, tmp_path):
    from transformers import pipeline

    assert "hidden:" in plain.run("bertsmith prep train", tmp_path).stdout
    fill_mask = pipeline("fill-mask", str(tmp_path / "work/model"))
    assert fill_mask("the capital of canada is [MASK].")[0]["token_str"] == "ottawa"
    with h5py.File(tmp_path / "work/shards/train/shard-00000.h5") as shard:
        assert shard["data"].shape == (shard.attrs["n_examples"], 4, 128)


def test_the_other_commands_and_variables(plain, tmp_path):
    usage = plain.run("bertsmith --help", tmp_path).stdout
    assert "dry-run" in usage and "hours" in usage and "test-cuda" not in usage
    manual = tmp_path / usage.split("The manual starts at ")[1].strip()
    assert manual.is_relative_to(plain.bin.parent)
    assert manual.is_file() and (manual.parents[1] / "CHANGELOG.md").is_file()
    assert WHEEL.name.startswith(
        plain.run("bertsmith --version", tmp_path).stdout.strip().replace(" ", "-")
    )
    printed = plain.run("bertsmith recipe=auto show-recipe", tmp_path).stdout
    assert printed == (ROOT / "tools/recipes/auto.toml").read_text()
    plain.run("bertsmith check", tmp_path)

    (tmp_path / "short.toml").write_text(SHORT)
    plain.run("bertsmith recipe=short.toml mixture=1 ranks=2 prep train", tmp_path)
    state = json.loads((tmp_path / "work/model/trainer_state.json").read_text())
    assert state["settings"]["global_batch_size"] == 2 * 32
    assert (
        "nowhere.txt" in plain.run("bertsmith corpus=nowhere.txt prep", tmp_path, status=2).stderr
    )


def test_its_hdf5_writes_the_first_releases_bytes_and_reads_gzip(plain, tmp_path):
    stored = ROOT / "fixtures/formats/1"
    (tmp_path / "old").symlink_to(stored)
    write = "shard-writer old/split/validation.txt --tokenizer old/vocab --max-seq-length 24"
    plain.run(f"{write} --output-dir new", tmp_path)
    shard = "shard-00000.h5"
    assert (tmp_path / "new" / shard).read_bytes() == (stored / "shards" / shard).read_bytes()
    plain.run(f"{write} --output-dir zipped --compression gzip", tmp_path)
    rows = json.loads(plain.run("hdf5-loader dump zipped --json", tmp_path).stdout)
    assert rows == json.loads((stored / "shards.rows.json").read_text())


@pytest.mark.parametrize(("variable", "ranks"), [("ranks=auto", 2), ("gpu=none", 1)])
def test_all_cards_are_used_unless_gpu_is_none(plain, tmp_path, variable, ranks):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: a card'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "short.toml").write_text(
        f"{SHORT}hidden-size = 64\nper-device-train-batch-size = 2\n"
        "[corpus-split]\nvalidation-fraction = 0.005\n"
    )
    cards = on_a_card(
        "nvrtc", "cublas", "nccl", cards=2, meetings=tmp_path, trace=tmp_path / "trace"
    )
    line = f"bertsmith recipe=short.toml {variable} prep train"
    plain.run(line, tmp_path, PATH=f"{tmp_path}:/usr/bin:/bin", **cards)
    state = json.loads((tmp_path / "work/model/trainer_state.json").read_text())
    assert state["settings"]["global_batch_size"] == 2 * ranks
    assert (tmp_path / "trace").exists() == (variable != "gpu=none")


def test_the_extra_brings_the_nvrtc_that_compiles_every_kernel(cuda, tmp_path):
    compiled = set()
    for family, precision in itertools.product(["bert", "modernbert"], ["bf16", "f32"]):
        cubins = tmp_path / f"{family}-{precision}"
        cubins.mkdir()
        line = f"burn-bert-mlm check-device --json --model-type {family} --precision {precision}"
        # Real machine code cannot run on the stand-in, so the comparisons fail.
        done = cuda.run(line, tmp_path, status=1, **on_a_card("cublas", mode="idle", cubins=cubins))
        facts = {fact["name"]: fact["value"] for fact in json.loads(done.stdout)["facts"]}
        assert str(cuda.bin.parent) in facts["compiler"] and "compile" not in done.stderr
        for cubin in cubins.iterdir():
            compiled.update(map(bytes.decode, re.findall(rb"\.text\.(\w+)", cubin.read_bytes())))
    assert compiled == declared_kernels()


def test_the_extra_brings_cublas_and_nccl(cuda, tmp_path):
    """NVIDIA's cuBLAS loads, but does not start on the stand-in's driver."""
    assert list(cuda.bin.parent.glob("lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2"))
    line = "burn-bert-mlm check-device --device cuda"
    done = cuda.run(line, tmp_path, status=2, **on_a_card(mode="idle"))
    assert re.search(rf"cuBLAS [\d.]+ at {cuda.bin.parent}/\S+ does not start", done.stderr)


def test_the_extra_accepts_the_libraries_that_pytorch_has_pinned(plain):
    wanted = [f"{WHEEL}[cuda]", f"torch=={version('torch')}"]
    report = json.loads(plain.pip("install", "--dry-run", "--quiet", "--report=-", *wanted))
    chosen = {item["metadata"]["name"]: item["metadata"]["version"] for item in report["install"]}
    for name in ("nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-nccl-cu13"):
        assert chosen[name] == version(name)


@pytest.mark.large
def test_installing_from_a_git_url(tmp_path):
    """It builds the last commit. With CARGO_TARGET_DIR set, it reuses the crates built there."""
    installed = Installed(tmp_path, f"git+{ROOT.as_uri()}")
    assert "hidden:" in installed.run("bertsmith prep train", tmp_path).stdout
