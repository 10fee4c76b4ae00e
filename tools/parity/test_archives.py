"""The archives work where they are unpacked."""

import os
import re
import subprocess
import sys
import tarfile

import pytest
from bench.commands import BIN, ROOT


def unpack(tmp_path, *arguments):
    """Packs the tools as they are built, so the GPU bundle gets the CPU's."""
    environment = os.environ | {"bin": str(BIN), "target": str(tmp_path)}
    subprocess.run(["tools/pack", *arguments], cwd=ROOT, env=environment, check=True)
    (archive,) = tmp_path.glob("*.tar.*")
    with tarfile.open(archive) as file:
        file.extractall(tmp_path / "a b")
    (folder,) = (tmp_path / "a b").iterdir()
    libraries = subprocess.check_output(["ldd", folder / "bin/burn-bert-mlm"], text=True)
    assert f"=> {folder}/bin/../lib/libhdf5" in libraries
    return folder


def run(command, cwd, **environment):
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(cwd), **environment}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_dist_runs_the_main_job_without_rust(tmp_path):
    folder = unpack(tmp_path, "dist")
    readme = (folder / "README.md").read_text()
    named = re.findall(r"]\(([^)#]+)", readme) + re.findall(r"`(\w+/\w*)`", readme)
    assert [name for name in named if not (folder / name).exists()] == ["work/model"]
    linked = tmp_path / "linked"
    linked.symlink_to(folder / "bin/bertsmith")
    assert f"{folder}/docs/README.md" in run([linked, "--help"], tmp_path).stdout
    assert run([linked, "--version"], tmp_path).stdout.startswith("bertsmith ")
    (tmp_path / "short.toml").write_text(
        "[vocab-train]\nvocab-size = 300\n[burn-bert-mlm]\nmax-steps = 3\n"
    )
    done = run([linked, "gpu=none", "recipe=short.toml", "prep", "train", "check"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert "hidden:" in done.stdout and (tmp_path / "work/model/model.safetensors").exists()


@pytest.mark.large
def test_the_gpu_bundle_checks_and_measures_the_cpu(tmp_path):
    script = unpack(tmp_path, "gpu-bundle") / "tools/check-gpu"
    small = [script, "--model-size=tiny", "--tokens=512", "--steps=1"]
    done = run([*small, "--device=cpu"], tmp_path, PYTHON=sys.executable)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| passed") == 2 and done.stdout.count("× |") == 4
    assert done.stdout.index("a whole layer") < done.stdout.index("Ten steps")
    assert (tmp_path / "gpu-results/results.md").read_text() == done.stdout

    done = run([*small, "--minutes=0.1"], tmp_path, PYTHON=sys.executable, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "no CUDA" in done.stdout and "passed" not in done.stdout
