"""Lists the machine code of compiled kernels with NVIDIA's disassembler."""

import re
import struct
import subprocess
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

# Triton, which comes with PyTorch, brings the disassembler.
NVDISASM = Path(find_spec("triton").origin).parent / "backends/nvidia/bin/nvdisasm"
INSTRUCTION_BYTES = 16


def kernels_in(cubin: bytes) -> Iterator[tuple[str, bytes]]:
    """A cubin is a 64-bit ELF file, with each kernel's code in a section named `.text.KERNEL`."""
    table, entry_size, count, names_index = struct.unpack_from("<40xQ10xHHH", cubin)
    # Of each section: where its name starts among the names, where it starts, and its size.
    sections = [
        struct.unpack_from("<I20xQQ", cubin, table + at * entry_size) for at in range(count)
    ]
    _, names_start, _ = sections[names_index]
    for name_start, start, size in sections:
        name = cubin[names_start + name_start :].partition(b"\0")[0].decode()
        if name.startswith(".text."):
            yield name.removeprefix(".text."), cubin[start : start + size]


def disassemble(folder: Path, architecture: int) -> list[tuple[str, str]]:
    """The name and the instructions of each kernel in a folder of cubins.

    The disassembler takes longer to start than to read a cubin, and reads only one file. So it
    gets the code of all the kernels in one raw file.
    """
    cubins = [path.read_bytes() for path in folder.iterdir()]
    assert all(re.search(rb"-arch sm_%da?\b" % architecture, cubin) for cubin in cubins)
    kernels = [kernel for cubin in cubins for kernel in kernels_in(cubin)]
    raw = folder.with_suffix(".bin")
    raw.write_bytes(b"".join(code for _, code in kernels))
    # Hopper's own tensor-core instructions are in `SM90a`.
    target = "SM90a" if architecture == 90 else f"SM{architecture}"
    command = [NVDISASM, "--binary", target, "--no-dataflow", raw]
    listing = subprocess.check_output(command, text=True)
    instructions = re.findall(r"^\s*/\*[0-9a-f]+\*/(.*)", listing, re.MULTILINE)
    assert len(instructions) * INSTRUCTION_BYTES == raw.stat().st_size
    remaining = iter(instructions)
    return [
        (name, "\n".join(islice(remaining, len(code) // INSTRUCTION_BYTES)))
        for name, code in kernels
    ]
