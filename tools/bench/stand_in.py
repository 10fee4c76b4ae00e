"""Runs the CUDA build on the stand-in of `tools/cuda-stand-in`, and reads what it traced."""

import os
import re
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from bench.commands import ROOT, TARGET

STAND_IN = TARGET / "cuda-stand-in"
KERNELS = ROOT / "crates/bert-kernels/src/cuda/kernels"


def declared_kernels() -> set[str]:
    declaration = re.compile(r"^KERNEL\s+(?:__launch_bounds__\([^)]+\)\s+)?(\w+)\(", re.MULTILINE)
    return {name for file in KERNELS.iterdir() for name in declaration.findall(file.read_text())}


def environment(*libraries: str, **settings: object) -> dict[str, str]:
    """Puts these of the stand-in's libraries on the loader's path, by default all four.

    The tools find any other where pip put NVIDIA's, beside the PyTorch of this Python.
    """
    folders = [STAND_IN / name for name in libraries or ("driver", "nvrtc", "cublas", "nccl")]
    elsewhere = ("CUDA_VISIBLE_DEVICES", "CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX")
    return (
        {name: value for name, value in os.environ.items() if name not in elsewhere}
        | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))}
        | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        # The stand-in's machine code differs by mode, and lasts only as long as its build.
        | {"BERTSMITH_CACHE": str(STAND_IN / "nvrtc/cache" / str(settings.get("mode", "compute")))}
        | {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
    )


@dataclass
class Step:
    """What the host asked of the card between two reads of a result."""

    calls: Counter[str]
    """By kind: kernel, product, memset, copy, upload and wait."""
    bytes_moved: Counter[str]
    """By kernel, with the copies but without the products."""

    @property
    def launches(self) -> int:
        return sum(self.calls[kind] for kind in ("kernel", "product", "memset", "copy"))


def traced_steps(trace: Path) -> list[Step]:
    steps = [Step(Counter(), Counter())]
    for line in trace.read_text().splitlines():
        kind, name, size = line.split()
        if kind == "download":
            steps.append(Step(Counter(), Counter()))
            continue
        steps[-1].calls[kind] += 1
        if kind != "product":
            steps[-1].bytes_moved[name] += int(size)
    return steps[:-1]
