"""Hatchling's build hook: compiles the programs of the wheel with Cargo.

maturin would need all the tools in one crate. HDF5 is linked in, since a distribution's copy brings
curl, Kerberos and two dozen other libraries.
"""

import json
import shutil
import subprocess
import sysconfig
from collections import defaultdict
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TOOLS = [
    "bertsmith",
    "corpus-clean",
    "corpus-split",
    "vocab-train",
    "vocab-check",
    "shard-writer",
    "hdf5-loader",
    "burn-bert-mlm",
]
# CUDA's libraries are loaded only if there is a card, so this one build also serves the CPU.
FEATURES = "--features=burn-bert-mlm/cuda,shard-format/static-hdf5"
LICENCE_FILES = ["LICEN[CS]E*", "COPYING*", "NOTICE*", "ext/hdf5/LICENSE", "*/LICENSE"]


class CargoHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("cargo"):
            raise SystemExit("Building bertsmith needs Rust: install it from https://rustup.rs")
        metadata = json.loads(self.cargo("metadata", "--format-version=1", FEATURES))
        target = Path(metadata["target_directory"])
        staged = target / "wheel-parts"

        # With the whole workspace's features, most of the build is that of `just gpu=cuda build`.
        self.cargo("build", "--release", "--workspace", FEATURES, *(f"--bin={t}" for t in TOOLS))
        staged.mkdir(exist_ok=True)
        for tool in TOOLS:
            subprocess.run(["strip", "-o", staged / tool, target / "release" / tool], check=True)
            build_data["shared_scripts"][str(staged / tool)] = tool

        notices = staged / "THIRD-PARTY.txt"
        notices.write_text(licence_texts(metadata["packages"]), encoding="utf-8")
        build_data["extra_metadata"][str(notices)] = notices.name

        # `just wheel` has auditwheel replace the platform by the oldest manylinux that fits.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(
            ".", "_"
        )
        build_data["pure_python"] = False

    def cargo(self, *arguments: str) -> bytes:
        return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=self.root)


def licence_texts(packages: list[dict[str, Any]]) -> str:
    """The licences of the crates that the tools are built from, each distinct text once."""
    users: dict[str, list[str]] = defaultdict(list)
    for package in packages:
        if package["source"] is None:
            continue
        folder = Path(package["manifest_path"]).parent
        files = sorted({path for pattern in LICENCE_FILES for path in folder.glob(pattern)})
        texts = [path.read_text("utf-8", "replace") for path in files if path.is_file()]
        for text in texts or [f"Licence: {package['license']}\n"]:
            users[text].append(f"{package['name']} {package['version']}")
    return "\n".join(f"===== {', '.join(names)}\n\n{text}" for text, names in users.items())
