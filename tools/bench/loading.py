"""Reading shards, beside h5py."""

import resource
from functools import partial
from pathlib import Path

from bench.commands import ours, peer, pretrain, write_shards
from bench.corpus import english
from bench.harness import alternate, table
from bench.text import local_tokenizer


def loading(work: Path) -> None:
    # Enough descriptors for h5py to keep every shard open, and for a loader to keep its 1,024.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, hard_limit))

    def row(copies: int, compression: str, shard_mb: int, rows_read: int) -> list[str]:
        text, folder = work / "copies.txt", work / "shards"
        with text.open("wb") as file:
            file.writelines([english(work).read_bytes()] * copies)
        storage = {"compression": compression, "max_shard_size": shard_mb}
        write_shards(text, local_tokenizer(work), folder, **storage)
        read = partial(ours, "hdf5-loader bench", folder, num_samples=rows_read)
        contenders = {
            "h5py": partial(peer, "text.read_rows", folder, 20_000),
            "one worker": partial(read, num_workers=1),
            "all workers": read,
        }
        theirs, *rates = (result["rows_per_second"] for result in alternate(contenders).values())
        trained = pretrain(folder, work / "model", overwrite_output_dir=True, max_steps=20)
        return [
            f"{compression}, {len(list(folder.glob('*.h5'))):,} shards",
            f"{theirs:,.0f}",
            *(f"{rate:,.0f} ({rate / theirs:.1f}×)" for rate in rates),
            f"{trained['data_wait_fraction']:.2%}",
        ]

    cases = [(1, "none", 64, 400_000), (1, "gzip", 64, 60_000)]
    cases += [(copies, "gzip", 1, 60_000) for copies in (3, 30)]
    header = ["Compression", "h5py", "One worker", "A worker per core", "Tiny trainer waits"]
    table("Shuffled rows per second", header, (row(*case) for case in cases))
