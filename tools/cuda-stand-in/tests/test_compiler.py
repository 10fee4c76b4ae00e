"""NVIDIA's own NVRTC compiles every kernel well, and a step stays within its budget of launches."""

import re

import pytest
from bench.stand_in import declared_kernels, environment, traced_steps
from conftest import report
from disassembly import disassemble

ON_TENSOR_CORES = {"attention", "attention_backward"}
FUSED = ON_TENSOR_CORES | {"attention_deltas"}


def compiled(folder, architecture, precision, env=()):
    """The machine code of each kernel that the build compiles, with its name."""
    folder.mkdir()
    idle = environment("driver", "cublas", mode="idle", architecture=architecture, cubins=folder)
    flags = {"layers": 2, "steps": 0, "precision": precision, "every_kernel": True}
    report("bertsmith-dev cuda-steps", 2, 128, env=idle | dict(env), **flags)
    return disassemble(folder, architecture)


def faults(kernels, architecture, instruction):
    for name, code in kernels:
        if re.search(r"\b(STL|LDL)\b", code):
            yield f"{name} spills"
        before_waiting = code.split("ACQBULK")[0]
        if architecture >= 90 and re.search(r"\b(LDG|LDGSTS|STG|LD|ST)\b", before_waiting):
            yield f"{name} uses memory before the kernel before it has ended"
        if name in ON_TENSOR_CORES and not re.search(instruction, code):
            yield f"{name} does not use tensor cores"


AMPERE = r"HMMA\.16816\.F32\.BF16"


# NVRTC itself refuses a kernel with more than 48 KB of static shared memory, and Turing has 64.
@pytest.mark.parametrize(
    ("architecture", "precision", "instruction"),
    [
        (75, "f16", r"HMMA\.1688\.F32 "),
        (80, "bf16", AMPERE),
        (86, "bf16", AMPERE),
        (89, "bf16", AMPERE),
        (90, "bf16", rf"HGMMA\.64x\d+x16\.F32\.BF16|{AMPERE}"),
        (120, "bf16", AMPERE),
        (75, "f32", None),
        (90, "f32", None),
    ],
)
def test_every_kernel_compiles_without_a_spill(tmp_path, architecture, precision, instruction):
    kernels = compiled(tmp_path / "cubins", architecture, precision)
    declared = declared_kernels()
    assert {name for name, _ in kernels} == (declared if instruction else declared - FUSED)
    assert not list(faults(kernels, architecture, instruction))
    for wide in ("activate", "layer_norm", "layer_norm_backward", "adamw", "cross_entropy"):
        assert any(name == wide and "LDG.E.128" in code for name, code in kernels), wide
    uses_hoppers_own = {name for name, code in kernels if "HGMMA" in code}
    assert uses_hoppers_own == (ON_TENSOR_CORES if instruction and architecture == 90 else set())


def test_a_kernel_that_does_not_wait_is_found(tmp_path, edited_kernels):
    env = edited_kernels("rope.cu", "await_earlier_kernels();", "")
    source = {"BERTSMITH_KERNELS": env["BERTSMITH_KERNELS"]}
    found = set(faults(compiled(tmp_path / "cubins", 90, "f32", source), 90, None))
    assert found == {"rotate uses memory before the kernel before it has ended"}


def test_a_spill_and_a_lack_of_tensor_cores_are_found(tmp_path, edited_kernels):
    env = edited_kernels("attention.cu", "FORWARD_BLOCKS)\nattention(", "12)\nattention(")
    header = tmp_path / "kernels/tensor_cores.cuh"
    scalar = "c[0] += T::low(a[0] ^ b0 ^ b1);"
    header.write_text(re.sub(r'(?s)asm volatile\("mma.*?\)\);', scalar, header.read_text()))
    source = {"BERTSMITH_KERNELS": env["BERTSMITH_KERNELS"]}
    found = set(faults(compiled(tmp_path / "cubins", 80, "bf16", source), 80, AMPERE))
    assert {"attention spills", "attention_backward does not use tensor cores"} <= found


@pytest.mark.parametrize(
    ("batch", "flags", "layers", "most_launches"),
    [
        ((64, 128), {}, 12, 250),
        ((16, 512), {}, 12, 250),
        ((16, 512), {"modernbert": True}, 22, 440),
        ((64, 128), {"modernbert": True, "layers": 7, "hidden_size": 256}, 7, 165),
    ],
)
def test_a_step_takes_few_launches_and_no_read(tmp_path, batch, flags, layers, most_launches):
    idle = environment("driver", "cublas", mode="idle", trace=tmp_path / "trace")
    report("bertsmith-dev cuda-steps", *batch, env=idle, steps=1, **flags)
    # The set-up and each step end with the one read that the tool asks for.
    _, _, step = traced_steps(tmp_path / "trace")
    assert 8 * layers <= step.calls["product"] < step.launches <= most_launches
