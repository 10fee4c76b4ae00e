"""The stand-in catches the mistakes that a card would punish at random, or not at all."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bench.stand_in import environment
from conftest import TINY, command


def check_device(env):
    done = command("burn-bert-mlm check-device", env=env, device="cuda", **TINY)
    assert done.returncode == 1, done.stderr
    comparisons = json.loads(done.stdout)["comparisons"]
    return next(own["operation"] for own in comparisons if not own["passed"]), done.stderr


BARRIER = "finish_copies();  // This stage is whole"
COPIES = "finish_copies();\n    HeldRows keys("


@pytest.mark.parametrize(
    ("file", "old", "new", "operation", "words"),
    [
        (
            "tensor_cores.cuh",
            BARRIER,
            'asm volatile("cp.async.wait_all;"); //',
            "attention",
            "a barrier is missing",
        ),
        ("sums.cu", "__syncthreads();", "", "logits", "shared memory"),
        (
            "attention_backward.cu",
            COPIES,
            "__syncthreads();\n    HeldRows keys(",
            "attention",
            "asynchronous copy",
        ),
        (
            "activation.cu",
            "column, values[turn])",
            "column + 1, values[turn])",
            "logits",
            "misaligned",
        ),
        (
            "norm.cu",
            "(weights, weight + column);\n        if (bias)",
            "(weights, weight - (1 << 26));\n        if (bias)",
            "layer norm",
            "outside",
        ),
        (
            "tensor_cores.cuh",
            "load_matrices_transposed(b, tile",
            "if (lane()) load_matrices_transposed(b, tile",
            "attention",
            "lanes",
        ),
    ],
)
def test_a_faulty_kernel(edited_kernels, file, old, new, operation, words):
    failed, said = check_device(edited_kernels(file, old, new))
    assert failed == operation and words in said


def test_products_on_a_stream_that_is_not_ordered_after_their_inputs():
    _, said = check_device(environment(ignore_stream=1))
    assert "cublasGemm: reads memory without being ordered after" in said


# Multiplies two 4 × 4 matrices of f32, each in an allocation of its own, and prints the status.
GEMM = """
stream, event = created(cuda.cuStreamCreate, 1), created(cuda.cuEventCreate, 0)
handle = created(blas.cublasCreate_v2)
a, b, c = matrices = [created(cuda.cuMemAlloc_v2, c_size_t(64)) for _ in range(3)]
for matrix in matrices:
    cuda.cuMemsetD8Async(matrix, 0, c_size_t(64), stream)
if waits:
    cuda.cuEventRecord(event, stream), cuda.cuStreamWaitEvent(None, event, 0)
one = byref(c_float(1))
print(blas.cublasGemmEx(handle, 0, 0, 4, 4, 4, one, a, a_type, lda, b, 0, 4, one, c, 0, 4, 68, -1))
"""


@pytest.mark.parametrize(
    ("lda", "a_type", "waits", "status", "words"),
    [
        (4, 0, 1, 0, ""),
        (3, 0, 1, 7, "leading dimension"),
        (5, 0, 1, 13, "outside all device memory"),
        (4, 14, 1, 15, "types do not go together"),
        (4, 0, 0, 13, "without being ordered after cuMemsetD8Async"),
    ],
)
def test_the_rules_of_a_product(lda, a_type, waits, status, words):
    done = with_driver(f"lda, a_type, waits = {lda, a_type, waits}{GEMM}")
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) == status and words in done.stderr.decode()


def with_driver(program, data=b"", timeout=60, **settings):
    """Runs Python that has the names of `driver_api.py`."""
    return subprocess.run(
        [sys.executable, "-c", f"from ctypes import *\nfrom driver_api import *\n{program}"],
        cwd=Path(__file__).parent,
        env=environment(**settings),
        input=data,
        capture_output=True,
        timeout=timeout,
    )


def run_kernel(body, data, architecture, blocks=1, shared=0, allowed=0, **settings):
    """What the array has become, or the error. `own` is the thread's row of it."""
    source = f"""extern "C" __global__ void kernel(unsigned* data) {{
        unsigned* own = data + (blockIdx.x * 32 + threadIdx.x) * {data.shape[1]};
        float* floats = (float*)own;
        {body}
    }}"""
    arguments = f"{source!r}, sys.stdin.buffer.read(), {architecture, blocks, shared, allowed}"
    program = f"source, data, rest = {arguments}\n"
    program += "sys.stdout.buffer.write(run_kernel(source, data, *rest))"
    done = with_driver(program, data.tobytes(), architecture=architecture, **settings)
    if done.returncode:
        return done.stderr.decode()
    return np.frombuffer(done.stdout, np.uint32).reshape(data.shape)


CONVERSIONS = """
    unsigned short low, high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(own[0]));
    asm("cvt.f32.f16 %0, %1;" : "=f"(floats[0]) : "h"(high));
    for (int i = 1; i < 5; i += 2) {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(own[i]) : "f"(floats[i + 1]), "f"(floats[i]));
#else
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(low) : "f"(floats[i]));
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(high) : "f"(floats[i + 1]));
        asm("mov.b32 %0, {%1, %2};" : "=r"(own[i]) : "h"(low), "h"(high));
#endif
    }
"""


@pytest.mark.parametrize("architecture", [70, 80])
@np.errstate(all="ignore")
def test_every_f16_and_every_tie_converts_as_in_numpy(architecture):
    bits = np.arange(1 << 16, dtype=np.uint32)
    exact = bits.astype(np.uint16).view(np.float16).astype(np.float32)
    following = np.roll(exact, -1)
    ties = (exact + np.where(np.isinf(following), np.sign(exact) * 65536, following)) / 2
    values = np.stack([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)], 1)
    data = np.column_stack([bits << 16, values.view(np.uint32)])
    found = run_kernel(CONVERSIONS, data, architecture, blocks=len(data) // 32, toolkit=12090)
    np.testing.assert_array_equal(found[:, 0].view(np.float32), exact)
    rounded, is_number = found[:, [1, 3]].copy().view(np.uint16), ~np.isnan(values)
    assert (rounded == values.astype(np.float16).view(np.uint16))[is_number].all()
    assert np.isnan(rounded.view(np.float16)[~is_number]).all()


def mma(k, half="f16"):
    """On a row of four sums, four registers of A and two of B."""
    factors = "{%4, %5}, {%8}" if k == 8 else "{%4, %5, %6, %7}, {%8, %9}"
    return f"""asm volatile("mma.sync.aligned.m16n8k{k}.row.col.f32.{half}.{half}.f32 "
        "{{%0, %1, %2, %3}}, {factors}, {{%0, %1, %2, %3}};"
        : "+f"(floats[0]), "+f"(floats[1]), "+f"(floats[2]), "+f"(floats[3])
        : "r"(own[4]), "r"(own[5]), "r"(own[6]), "r"(own[7]), "r"(own[8]), "r"(own[9]));"""


def fragments(matrix):
    """Each lane's pair from each 8 × 8 block, with the blocks in column-major order."""
    blocks = matrix.reshape(len(matrix) // 8, 8, -1, 4, 2)
    return np.ascontiguousarray(blocks.transpose(1, 3, 2, 0, 4)).reshape(32, -1).view(np.uint32)


@pytest.mark.parametrize(("k", "architecture"), [(8, 75), (16, 80)])
def test_mma_multiplies_f16(k, architecture):
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-300, 300, shape) for shape in [(16, 16), (16, 8), (16, 8)])
    matrices = [c.astype(np.float32), a.astype(np.float16), b.T.astype(np.float16)]
    found = run_kernel(mma(k), np.hstack([fragments(own) for own in matrices]), architecture)
    assert (found[:, :4] == fragments((a[:, :k] @ b[:k] + c).astype(np.float32))).all()


def test_integer_instructions_and_the_reciprocal():
    body = """
        unsigned a = own[0], b = own[1];
        asm("prmt.b32 %0, %1, %2, 0xf410;" : "=r"(own[0]) : "r"(a), "r"(b));
        own[1] = __byte_perm(a, b, 0xf632);
        own[2] = __umulhi(a, b);
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(floats[3]) : "f"(-1e-40f));
    """
    a, b = 0x33221100, 0x87665544
    found = run_kernel(body, np.array([[a, b, 0, 0]] * 32, np.uint32), 75)
    assert list(found[0]) == [0xFF441100, 0x87663322, a * b >> 32, 0xFF800000]


@pytest.mark.parametrize(
    ("body", "architecture"),
    [
        (mma(8), 70),
        (mma(16), 75),
        (mma(8, "bf16"), 75),
        ('asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(own[0]) : "f"(1.0f));', 75),
        ('asm volatile("cp.async.wait_all;");', 75),
    ],
    ids=["m16n8k8", "m16n8k16", "bf16", "f16x2", "cp.async"],
)
def test_an_instruction_that_the_card_lacks(body, architecture):
    error = run_kernel(body, np.zeros((32, 10), np.uint32), architecture, toolkit=12090)
    assert "newer than the card" in error


REVERSAL = """
    __shared__ unsigned first[256];
    extern __shared__ __align__(16) unsigned second[];
    first[threadIdx.x] = 100 * own[0];
    second[16096 + threadIdx.x] = own[0];
    __syncthreads();
    own[0] = first[31 - threadIdx.x] + second[16127 - threadIdx.x];
"""


@pytest.mark.parametrize(
    ("architecture", "shared", "allowed", "words"),
    [
        (75, 63 << 10, 63 << 10, None),
        (75, 63 << 10, 0, "than cuFuncSetAttribute has allowed"),
        (75, 64 << 10, 64 << 10, "more shared memory than the card has"),
        (86, 64 << 10, 64 << 10, None),
        (75, (63 << 10) - 4, 63 << 10, "outside shared memory"),
    ],
)
def test_dynamic_shared_memory(architecture, shared, allowed, words):
    data = np.arange(32, dtype=np.uint32)[:, None]
    found = run_kernel(REVERSAL, data, architecture, shared=shared, allowed=allowed)
    assert words in found if words else (found == 101 * data[::-1]).all()


@pytest.mark.parametrize(("pending", "is_sound"), [(1, True), (2, False)])
def test_a_wait_leaves_the_newest_groups_of_copies_under_way(pending, is_sound):
    body = f"""
        __shared__ uint4 stages[2][32];
        for (auto& stage : stages) {{
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, 16;"
                : : "r"((unsigned)__cvta_generic_to_shared(stage + threadIdx.x)), "l"(own));
            asm volatile("cp.async.commit_group;");
        }}
        asm volatile("cp.async.wait_group %0;" : : "n"({pending}));
        own[0] = stages[0][threadIdx.x].w;
        asm volatile("cp.async.wait_all;");
    """
    data = np.arange(128, dtype=np.uint32).reshape(32, 4)
    found = run_kernel(body, data, 80)
    assert (found[:, 0] == data[:, 3]).all() if is_sound else "under way" in found


def test_a_matmul_of_f16_sums_in_f32_and_overflows_only_in_f16():
    program = """
from struct import pack, unpack
handle, a = created(blas.cublasCreate_v2), upload(pack("2e", 300, 1))
one, zero, c = byref(c_float(1)), byref(c_float(0)), upload(bytes(4))
for c_type, code in [(0, "f"), (2, "ee"), (14, "ee")]:
    status = blas.cublasGemmEx(handle, 0, 0, 1, 1, 2, one, a, 2, 1, a, 2, 2, zero, c, c_type, 1, 68, -1)
    print(status or unpack(code, download(c, 4))[0])
"""  # noqa: E501
    assert with_driver(program, architecture=70).stdout.split() == [b"90001.0", b"inf", b"15"]


@pytest.mark.parametrize(
    ("overcommit", "expected", "spills"),
    [(0, "0 400 2 400 2 400", []), (1, "0 400 0 0 0 0", ["200", "600"])],
)
def test_allocations_past_the_cards_memory(tmp_path, overcommit, expected, spills):
    program = """
address, free, total = c_void_p(), c_size_t(), c_size_t()
for _ in range(3):
    status = cuda.cuMemAlloc_v2(byref(address), c_size_t(600))
    cuda.cuMemGetInfo_v2(byref(free), byref(total))
    print(status, free.value)
"""
    trace = tmp_path / "trace"
    trace.touch()
    done = with_driver(program, memory=1000, overcommit=overcommit, trace=trace)
    assert done.stdout.decode().split() == expected.split()
    assert trace.read_text().splitlines() == [f"spill cuMemAlloc {size}" for size in spills]


# For two communicators in turn: what the queries say, and whether a wait lasts until the abort.
ALL_REDUCE = """
import os, threading
os.environ["NCCL_P2P_DISABLE"] = "{}"
own, later = (created(cuda.cuStreamCreate, 1) for _ in range(2))
event, values = created(cuda.cuEventCreate, 0), upload(bytes(4))
cuda.cuCtxSynchronize()
for _ in range(2):
    communicator = communicator_of_one_rank()
    assert nccl.ncclAllReduce(values, values, c_size_t(1), 7, 0, communicator, own) == 0
    cuda.cuEventRecord(event, own), cuda.cuStreamWaitEvent(later, event, 0)
    status = cuda.cuEventQuery(event)
    waiter = threading.Thread(target=cuda.cuEventSynchronize, args=[event])
    waiter.start(), waiter.join(0.1 if status else None)
    print(status, cuda.cuStreamQuery(later), cuda.cuStreamQuery(None), waiter.is_alive())
    nccl.ncclCommAbort(communicator), waiter.join()
    assert cuda.cuStreamQuery(later) == 0
    os.environ["NCCL_P2P_DISABLE"] = "1"
"""


@pytest.mark.parametrize(
    ("hang", "disable", "hangs"), [("", 0, False), (1, 0, True), (1, 1, False), ("always", 1, True)]
)
def test_a_collective_hangs_until_it_is_aborted(tmp_path, hang, disable, hangs):
    done = with_driver(ALL_REDUCE.format(disable), nccl_hang=hang, meetings=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.decode() == 2 * ("600 600 0 True\n" if hangs else "0 0 0 False\n")


def test_a_hang_in_joining_leaves_the_driver_usable(tmp_path):
    program = """
import threading
def join():
    cuda.cuCtxSetCurrent(created(cuda.cuDevicePrimaryCtxRetain, 0))
    communicator_of_one_rank()
joining = threading.Thread(target=join, daemon=True)
joining.start(), joining.join(0.3)
print(joining.is_alive(), download(upload(b"a"), 1))
"""
    assert with_driver(program, nccl_hang="init", meetings=tmp_path).stdout == b"True b'a'\n"


def test_the_traffic_includes_loads_that_only_an_instruction_uses(tmp_path):
    body = 'asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(own[0]) : "f"(floats[8]));'
    run_kernel(body, np.zeros((32, 16), np.uint32), 80, mode="traffic", trace=tmp_path / "trace")
    assert "kernel kernel 2048" in (tmp_path / "trace").read_text().splitlines()
