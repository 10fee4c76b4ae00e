"""The stand-in catches the mistakes that a card would punish at random, or not at all."""

import json
import subprocess
import sys

import pytest
from bench.stand_in import environment
from conftest import command


def check_device(env):
    flags = {"device": "cuda", "model_size": "tiny", "per_device_train_batch_size": 0}
    done = command("burn-bert-mlm check-device", env=env, **flags)
    assert done.returncode == 1, done.stderr
    comparisons = json.loads(done.stdout)["comparisons"]
    return next(own["operation"] for own in comparisons if not own["passed"]), done.stderr


BARRIER = "__syncthreads();  // This stage is whole"
COPIES = "finish_copies();\n    add_bias(doutputs[1]"


@pytest.mark.parametrize(
    ("file", "old", "new", "operation", "words"),
    [
        ("attention.cu", BARRIER, "//", "attention", "a barrier is missing"),
        ("sums.cu", "__syncthreads();", "", "logits", "shared memory"),
        ("attention.cu", COPIES, "add_bias(doutputs[1]", "attention", "asynchronous copy"),
        ("activation.cu", "store(y + at,", "store(y + at + 1,", "logits", "misaligned"),
        (
            "norm.cu",
            "(weights, weight + column);\n        if (bias)",
            "(weights, weight - (1 << 26));\n        if (bias)",
            "layer norm",
            "outside",
        ),
        (
            "tiles.cuh",
            "mma(c[n], a[k], b[0], b[1]);",
            "if (lane()) mma(c[n], a[k], b[0], b[1]);",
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
import sys
from ctypes import *
cuda, blas = CDLL("libcuda.so.1"), CDLL("libcublas.so.13")
context, handle, stream, event = (c_void_p() for _ in range(4))
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
cuda.cuStreamCreate(byref(stream), 1), cuda.cuEventCreate(byref(event), 0)
blas.cublasCreate_v2(byref(handle))
a, b, c = matrices = [c_void_p() for _ in range(3)]
for matrix in matrices:
    cuda.cuMemAlloc_v2(byref(matrix), c_size_t(64))
    cuda.cuMemsetD8Async(matrix, 0, c_size_t(64), stream)
lda, a_type, waits = map(int, sys.argv[1:])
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
    program = [sys.executable, "-c", GEMM, str(lda), str(a_type), str(waits)]
    done = subprocess.run(program, env=environment(), capture_output=True, text=True, check=True)
    assert int(done.stdout) == status and words in done.stderr
