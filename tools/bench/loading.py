"""Reading shards, beside h5py."""

import resource
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.commands import Measured, ours, peer
from bench.harness import alternate, english, table
from bench.text import afresh, repeat, tokenizer

RATES = ["h5py", "One worker", "A worker per core"]


def rates(folder: Path, h5py: Callable[[], Measured], **flags: object) -> list[str]:
    """The cells under `RATES`."""
    bench = partial(ours, "hdf5-loader bench", folder, **flags)
    results = alternate({"h5py": h5py, "one": partial(bench, num_workers=1), "all": bench})
    theirs, *own = (result["rows_per_second"] for result in results.values())
    return [f"{theirs:,.0f}", *(f"{rate:,.0f} ({rate / theirs:.1f}×)" for rate in own)]


def loading(work: Path) -> None:
    def rows() -> Iterator[list[str]]:
        # Enough for h5py to keep every shard open, and for a loader to keep its most.
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, hard_limit))
        for copies in (3, 30):
            repeat(english(work), copies, "one file", work / f"{copies} copies")
        for text, compression, shard_mb, count in [
            (english(work), "none", 64, 400_000),
            (english(work), "gzip", 64, 60_000),
            (work / "3 copies", "gzip", 1, 60_000),
            (work / "30 copies", "gzip", 1, 60_000),
        ]:
            folder = work / "shards"
            flags = {"compression": compression, "max_shard_size": shard_mb}
            afresh("shard-writer", text, folder, tokenizer=tokenizer(work), **flags)
            cells = rates(
                folder, partial(peer, "text.read_rows", folder, 20_000), num_samples=count
            )
            trained = ours(
                "burn-bert-mlm train",
                train_data=folder,
                output_dir=work / "model",
                overwrite_output_dir=True,
                max_steps=20,
            )
            yield [
                f"{compression}, {len(list(folder.glob('*.h5'))):,} shards",
                *cells,
                f"{trained.report['data_wait_fraction']:.2%}",
            ]

    table("Shuffled rows per second", ["Compression", *RATES, "Tiny trainer waits"], rows())


def nvidia(work: Path) -> None:
    source, folder = work / "shards", work / "nvidia"
    afresh("shard-writer", english(work), source, tokenizer=tokenizer(work), packing="concat")
    folder.mkdir()
    store = partial(peer, "text.store_as_nvidia", source, folder, 10)
    by_row = partial(peer, "text.read_rows", folder)

    def rows() -> Iterator[list[str]]:
        yield ["gzip, shuffled", *rates(folder, partial(by_row, 1000), num_samples=2000)]
        whole = partial(peer, "text.read_whole", folder)
        yield ["gzip, in stored order", *rates(folder, whole, no_shuffle=True)]
        store(None)
        yield ["none, shuffled", *rates(folder, partial(by_row, 20_000))]

    title = f"Rows per second from {store('gzip').report:,} in NVIDIA's layout"
    table(title, ["Storage and order", *RATES], rows())
