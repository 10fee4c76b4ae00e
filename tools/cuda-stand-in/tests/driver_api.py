"""Calls the stand-in's libraries directly. A fault lasts, so each use needs its own process."""

import sys
from ctypes import CDLL, Structure, byref, c_char, c_size_t, c_void_p, create_string_buffer, pointer

cuda, nvrtc, blas, nccl = map(
    CDLL, ["libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13", "libnccl.so.2"]
)


def created(function, *arguments):
    """The handle that a call writes to its first argument. A failure ends the process."""
    handle = c_void_p()
    if status := function(byref(handle), *arguments):
        sys.exit(f"{function.__name__}: {status}")
    return handle


cuda.cuInit(0)
cuda.cuCtxSetCurrent(created(cuda.cuDevicePrimaryCtxRetain, 0))


def upload(data):
    address = created(cuda.cuMemAlloc_v2, c_size_t(len(data)))
    cuda.cuMemcpyHtoDAsync_v2(address, data, c_size_t(len(data)), None)
    return address


def download(address, size, stream=None):
    data = create_string_buffer(size)
    if status := cuda.cuMemcpyDtoHAsync_v2(data, address, c_size_t(size), stream):
        sys.exit(f"download: {status}")
    return data.raw


def run_kernel(source, data, architecture, blocks, shared_bytes, allowed_shared_bytes):
    """Runs `kernel(data)` with a warp in each block, and returns what the data has become."""
    program = created(nvrtc.nvrtcCreateProgram, source.encode(), b"test.cu", 0, None, None)
    option = create_string_buffer(f"--gpu-architecture=sm_{architecture}".encode())
    output = create_string_buffer(1 << 20)
    if nvrtc.nvrtcCompileProgram(program, 1, pointer(pointer(option))):
        nvrtc.nvrtcGetProgramLog(program, output)
        sys.exit(output.value.decode())
    nvrtc.nvrtcGetCUBIN(program, output)
    kernel = created(cuda.cuModuleGetFunction, created(cuda.cuModuleLoadData, output), b"kernel")
    if allowed_shared_bytes:
        cuda.cuFuncSetAttribute(kernel, 8, allowed_shared_bytes)
    address = upload(data)
    parameters = pointer(pointer(address))
    if cuda.cuLaunchKernel(kernel, blocks, 1, 1, 32, 1, 1, shared_bytes, None, parameters, None):
        sys.exit("not launched")
    return download(address, len(data))


class UniqueId(Structure):
    _fields_ = (("bytes", c_char * 128),)


def communicator_of_one_rank():
    unique_id = UniqueId()
    nccl.ncclGetUniqueId(byref(unique_id))
    return created(nccl.ncclCommInitRank, 1, unique_id, 0)
