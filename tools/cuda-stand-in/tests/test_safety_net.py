"""A device that is wrong, old or badly installed never gives a wrong number in silence."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest
from bench.commands import ROOT
from bench.stand_in import STAND_IN, environment, traced_steps
from conftest import TINY, command, losses_and_norms, report, short_run
from test_archives import unpack

ONE_TIMED_ROW = TINY | {"per_device_train_batch_size": 1, "max_seq_length": 16}


def test_check_device_compares_times_and_describes():
    found = report("burn-bert-mlm check-device", **ONE_TIMED_ROW)
    schema = ROOT / "schemas/burn-bert-mlm-check-device.schema.json"
    jsonschema.validate(found, json.loads(schema.read_text()))
    assert found["passed"] and found["precision"] == "bf16" and len(found["comparisons"]) == 14
    assert {"name": "architecture", "value": "sm_90"} in found["facts"]
    launches = {kernel["name"]: kernel["launches"] for kernel in found["step"]["kernels"]}
    assert launches["attention"] == 2 and launches["adamw"] == 1
    assert launches["matmul 16×128×384 NT to bf16"] == 2


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        (
            "attention_backward.cu",
            "dkeys, plan.scale)",
            "dkeys, 0.0f)",
            ["in attention", "separate kernels"],
        ),
        ("attention.cu", "float sums[", "flaot sums[", ["fails in attention", "does not compile"]),
        (
            "common.cuh",
            '"f"(high), "f"(low)',
            '"f"(low), "f"(high)',
            ["falling back to f32", "in f32"],
        ),
    ],
)
def test_a_wrong_kernel_gives_way_to_a_slower_one(
    shards, tmp_path, edited_kernels, file, old, new, words
):
    # Long enough that a run which does not learn leaves the tolerance.
    longer = {"max_steps": 10, "learning_rate": 1e-3, "lr_scheduler_type": "constant"}
    done = short_run(shards, tmp_path / "cuda", env=edited_kernels(file, old, new), **longer)
    assert done.returncode == 0 and all(word in done.stderr for word in words), done.stderr
    assert ("falling back to f32" in done.stderr) == (file == "common.cuh"), done.stderr
    short_run(shards, tmp_path / "cpu", device="cpu", precision="f32", **longer)
    expected = losses_and_norms(tmp_path / "cpu")
    assert losses_and_norms(tmp_path / "cuda") == pytest.approx(expected, rel=2e-2)


@pytest.mark.parametrize(
    ("file", "old", "new", "operation"),
    [
        ("norm.cu", "- z[chunk][i] * slope", "+ z[chunk][i] * slope", "layer norm"),
        ("optimizer.cu", "* own.slot.unbias", "", "AdamW"),
    ],
)
def test_a_wrong_kernel_without_a_slower_one_stops_the_run(
    shards, tmp_path, edited_kernels, file, old, new, operation
):
    done = short_run(shards, tmp_path / "model", env=edited_kernels(file, old, new))
    error = done.stderr.split("error: ")[-1]
    assert done.returncode == 2 and f"from the CPU in {operation}" in error
    assert "check-device" in error and not (tmp_path / "model/metrics.csv").exists()


def test_a_fault_that_disables_the_card_is_reported_as_itself(shards, tmp_path, edited_kernels):
    env = edited_kernels("tensor_cores.cuh", "finish_copies();  // This stage is whole", "//")
    done = short_run(shards, tmp_path / "model", env=env)
    assert done.returncode == 2 and "falling back" not in done.stderr
    assert "fails in attention" in done.stderr.split("error: ")[-1]


@pytest.mark.parametrize(
    ("card", "precision"),
    [
        ({"architecture": 75}, "fp16"),
        ({"architecture": 70, "toolkit": 12090}, "fp16"),
        ({"architecture": 61, "toolkit": 12090}, "f32"),
    ],
    ids=["turing", "volta", "pascal"],
)
def test_a_card_without_bf16_takes_its_best_precision(card, precision):
    found = report("burn-bert-mlm check-device", env=environment(**card), **ONE_TIMED_ROW)
    kernels = {kernel["name"] for kernel in found["step"]["kernels"]}
    assert found["precision"] == precision
    assert ("matmul 16×128×384 NT to f16" in kernels) == (precision == "fp16")
    assert ("attention" in kernels) == (card["architecture"] == 75)
    done = command("burn-bert-mlm check-device", env=environment(**card), precision="bf16", **TINY)
    assert done.returncode == 2 and "has no bf16" in done.stderr
    assert f"use --precision {precision}" in done.stderr


def test_kernels_and_a_passed_check_are_cached_and_damage_is_repaired(shards, tmp_path):
    assert short_run(shards, tmp_path / "model", device="cpu").returncode == 0
    cache, trace = tmp_path / "cache", tmp_path / "trace"

    def fill_mask():
        """Its answer, its launches, and when each file of the cache was written."""
        env = environment(trace=trace) | {"BERTSMITH_CACHE": str(cache)}
        using = {"model_name_or_path": tmp_path / "model", "env": env}
        answer = report("burn-bert-mlm fill-mask", "the [MASK]", **using)
        written = {path: path.stat().st_mtime_ns for path in cache.glob("*/*")}
        return answer, sum(step.launches for step in traced_steps(trace)), written

    answer, with_check, written = fill_mask()
    again, without_check, unchanged = fill_mask()
    assert again == answer and unchanged == written and 0 < without_check < with_check / 4
    for path in written:
        path.write_bytes(path.read_bytes()[:-1])
    again, launches, repaired = fill_mask()
    assert again == answer and launches == with_check
    assert all(repaired[path] > time for path, time in written.items())


def test_auto_times_the_optimizer_and_the_batch_that_it_will_use(repeated, tmp_path):
    idle = environment(mode="idle", trace=tmp_path / "trace")
    flags = {"model_size": "auto", "max_time": "1m", "train_data": repeated(20), "env": idle}
    # A card that computes nothing fails the check, which comes after the timing.
    done = command("burn-bert-mlm train", output_dir=tmp_path / "model", **flags)
    assert "size:  tiny" in done.stderr, done.stderr
    first_timed = traced_steps(tmp_path / "trace")[0]
    assert "muon_apply" in first_timed.bytes_moved


def without_a_toolkit(tmp_path, **settings):
    """The driver alone, and a Python of its own that has no packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return environment("driver", **settings) | {"PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin"}


def install(folder, *libraries):
    folder.mkdir(parents=True, exist_ok=True)
    for name in libraries:
        (folder / f"lib{name}.so.13").symlink_to(STAND_IN / name / f"lib{name}.so.13")


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        (None, "venv/lib/python{}.{}/site-packages/nvidia/cu13/lib".format(*sys.version_info)),
        ("CONDA_PREFIX", "prefix/lib"),
        ("CUDA_HOME", "prefix/lib64"),
        ("CUDA_PATH", f"prefix/targets/{os.uname().machine}-linux/lib"),
    ],
)
def test_the_libraries_are_found(tmp_path, variable, folder):
    env = without_a_toolkit(tmp_path) | ({variable: str(tmp_path / "prefix")} if variable else {})
    install(tmp_path / folder, "nvrtc", "cublas")
    facts = report("burn-bert-mlm check-device", env=env, device="cuda", **TINY)["facts"]
    assert sum(str(tmp_path / folder) in fact["value"] for fact in facts) == 2


@pytest.mark.parametrize(
    ("settings", "libraries", "words"),
    [
        ({}, [], ["no NVRTC", "pip install --upgrade 'nvidia-cuda-nvrtc==13.*'"]),
        ({}, ["nvrtc"], ["no cuBLAS", "'nvidia-cublas==13.*'"]),
        (
            {"driver": 12040},
            ["nvrtc", "cublas"],
            ["is newer than the driver", "nvidia-cublas-cu12"],
        ),
        ({"architecture": 70}, ["nvrtc", "cublas"], ["has no sm_70", "nvidia-cuda-nvrtc-cu12"]),
        ({"driver": 11080}, ["nvrtc", "cublas"], ["for CUDA 11.8", "install a driver"]),
        ({"init_result": 34}, ["nvrtc", "cublas"], ["STUB_LIBRARY", "`stubs` off LD_LIBRARY_PATH"]),
        ({"init_result": 803}, ["nvrtc", "cublas"], ["SYSTEM_DRIVER_MISMATCH", "reboot"]),
    ],
)
def test_a_card_that_cannot_be_used_is_named_with_its_remedy(
    shards, tmp_path, settings, libraries, words
):
    env = without_a_toolkit(tmp_path, **settings) | {"CUDA_HOME": str(tmp_path / "toolkit")}
    install(tmp_path / "toolkit/lib", *libraries)
    done = short_run(shards, tmp_path / "auto", env=env)
    if "through CUDA" in done.stderr and not settings:
        pytest.skip("this machine has a toolkit of its own")
    warnings = "".join(line for line in done.stderr.splitlines() if line.startswith("warning"))
    assert done.returncode == 0 and "CPU threads" in done.stderr
    assert all(word in warnings for word in ["THE GPU IS NOT USED", *words]), done.stderr
    named = short_run(shards, tmp_path / "named", env=env, device="cuda")
    assert named.returncode == 2 and all(word in named.stderr for word in words)


@pytest.mark.large
def test_the_bundle_compiles_the_kernels_in_its_folder(tmp_path):
    bundle = unpack(tmp_path, "gpu-bundle")
    script = [bundle / "tools/check-gpu", "--model-size=tiny", "--tokens=512", "--steps=1"]
    options = {"cwd": tmp_path, "env": environment(), "capture_output": True, "text": True}
    done = subprocess.run([*script, "--no-peers"], **options)
    assert done.returncode == 0 and done.stdout.count("| passed") == 2, done.stdout + done.stderr
    assert done.stdout.count("× attention_backward") == 2 and done.stdout.count("| Ours |") == 2

    (bundle / "kernels/rows.cu").write_text("#error edited here\n")
    done = subprocess.run([*script, "--no-peers", "--minutes=0.5"], **options)
    assert done.returncode == 1 and "edited here" in done.stdout
