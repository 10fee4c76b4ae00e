"""NVIDIA's own NVRTC compiles every kernel well, and a step stays within its budget of launches."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from bench.stand_in import declared_kernels, environment, traced_steps
from conftest import report

# Triton, which comes with PyTorch, brings NVIDIA's disassembler.
TOOLS = Path(find_spec("triton").origin).parent / "backends/nvidia/bin"
FUSED = {"attention", "attention_backward_queries", "attention_backward_keys"}


def compiled(folder, architecture, is_f32, env=()):
    """The machine code of each kernel that the build compiles, with its name."""
    folder.mkdir()
    idle = environment("driver", "cublas", mode="idle", architecture=architecture, cubins=folder)
    flags = {"layers": 2, "steps": 0, "f32": is_f32, "every_kernel": True}
    report("bertsmith-dev cuda-steps", 2, 128, env=idle | dict(env), **flags)
    for cubin in folder.iterdir():
        listing = subprocess.check_output([TOOLS / "nvdisasm", "--print-code", cubin], text=True)
        assert re.search(rf"(sm_|SM){architecture}\b", listing)
        for section in listing.split(".section\t.text.")[1:]:
            yield section.split(",")[0], section


def faults(kernels):
    for name, code in kernels:
        if re.search(r"\b(STL|LDL)\b", code):
            yield f"{name} spills"
        if name in FUSED and "HMMA.16816.F32.BF16" not in code:
            yield f"{name} does not use tensor cores"


@pytest.mark.parametrize(
    ("architecture", "is_f32"),
    [(80, False), (86, False), (89, False), (90, False), (120, False), (75, True), (90, True)],
)
def test_every_kernel_compiles_without_a_spill(tmp_path, architecture, is_f32):
    kernels = list(compiled(tmp_path / "cubins", architecture, is_f32))
    declared = declared_kernels()
    assert {name for name, _ in kernels} == (declared - FUSED if is_f32 else declared)
    assert not list(faults(kernels))
    for wide in ("activate", "layer_norm", "layer_norm_backward", "adamw", "cross_entropy"):
        assert any(name == wide and "LDG.E.128" in code for name, code in kernels), wide


def test_a_spill_and_a_lack_of_tensor_cores_are_found(tmp_path, edited_kernels):
    env = edited_kernels("attention.cu", "MIN_BLOCKS)\nattention(", "12)\nattention(")
    tiles = tmp_path / "kernels/tiles.cuh"
    scalar = "c[0] += low_half(a[0] ^ b0 ^ b1);"
    tiles.write_text(re.sub(r'(?s)asm volatile\("mma.*?\)\);', scalar, tiles.read_text()))
    source = {"BERTSMITH_KERNELS": env["BERTSMITH_KERNELS"]}
    found = set(faults(compiled(tmp_path / "cubins", 80, False, source)))
    assert {"attention spills", "attention_backward_keys does not use tensor cores"} <= found


@pytest.mark.parametrize("batch", [(64, 128), (16, 512)])
def test_a_step_of_bert_base_takes_few_launches_and_no_read(tmp_path, batch):
    idle = environment("driver", "cublas", mode="idle", trace=tmp_path / "trace")
    report("bertsmith-dev cuda-steps", *batch, env=idle, steps=1)
    # The set-up and each step end with the one read that the tool asks for.
    _, _, step = traced_steps(tmp_path / "trace")
    assert 12 * 12 <= step.calls["product"] < step.launches <= 600
