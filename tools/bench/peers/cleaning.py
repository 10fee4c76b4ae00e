"""Other tools' removal of near copies, from files to files, and the text of web pages."""

import json
import shutil
import time
from pathlib import Path

from bench.pages import Page


def with_datatrove(source: str, work: str, cores: int) -> dict[str, float]:
    """Its four stages with their defaults: word 5-grams, and 14 bands of 8."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    shutil.rmtree(work, ignore_errors=True)
    signatures, buckets, clusters, kept = (f"{work}/{name}" for name in ("s", "b", "c", "kept"))
    writer = JsonlWriter(kept, compression=None)
    stages = [
        ([JsonlReader(source), minhash.MinhashDedupSignature(signatures)], cores),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, clusters)], 1),
        ([JsonlReader(source), minhash.MinhashDedupFilter(clusters), writer], cores),
    ]
    started = time.perf_counter()
    for number, (pipeline, tasks) in enumerate(stages):
        options = {"tasks": tasks, "workers": min(tasks, cores), "start_method": "fork"}
        LocalPipelineExecutor(pipeline, logging_dir=f"{work}/log-{number}", **options).run()
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "kept": len(read_lines(kept))}


def read_lines(folder: str) -> list[bytes]:
    return [
        line for path in sorted(Path(folder).iterdir()) for line in path.read_bytes().splitlines()
    ]


def write_kept(path: str, lines: list[bytes], are_copies: list[bool]) -> int:
    kept = [line for line, is_copy in zip(lines, are_copies, strict=True) if not is_copy]
    Path(path).write_bytes(b"\n".join(kept))
    return len(kept)


def with_gaoya(source: str, work: str, cores: int) -> dict[str, float]:
    """It cuts the words itself, on every core."""
    import orjson
    from gaoya.minhash import MinHashStringIndex

    started = time.perf_counter()
    lines = read_lines(source)
    texts = [orjson.loads(line)["text"] for line in lines]
    shape = {"num_bands": 16, "band_size": 8, "ngram_range": (5, 5), "id_container": "smallvec"}
    index = MinHashStringIndex(jaccard_threshold=0.8, lowercase=True, **shape)
    index.par_bulk_insert_docs(list(range(len(texts))), texts)
    matches = index.par_bulk_query(texts)
    kept = write_kept(work, lines, [min(own, default=at) < at for at, own in enumerate(matches)])
    return {"seconds": time.perf_counter() - started, "kept": kept}


def with_rensa(source: str, work: str, cores: int) -> dict[str, float]:
    """Python has to make its shingles. `native_seconds` are those of its own calls alone."""
    import orjson
    from rensa import RMinHash, RMinHashLSH

    def shingles(line: bytes) -> list[str]:
        words = orjson.loads(line)["text"].lower().split()
        return list(map(" ".join, zip(*(words[at:] for at in range(5)), strict=False)))

    started = time.perf_counter()
    lines = read_lines(source)
    all_shingles = list(map(shingles, lines))
    native_started = time.perf_counter()
    signatures = RMinHash.from_token_sets(all_shingles, 128, 42)
    index = RMinHashLSH(0.8, 128, 16)
    index.insert_many(signatures)
    are_copies = [
        any(other < at and index.is_similar(signatures[at], signatures[other]) for other in own)
        for at, own in enumerate(index.query_all(signatures))
    ]
    native_seconds = time.perf_counter() - native_started
    kept = write_kept(work, lines, are_copies)
    return {
        "seconds": time.perf_counter() - started,
        "native_seconds": native_seconds,
        "kept": kept,
    }


def extract_pages(folder: str, raw: str, held_out: str) -> None:
    """Of every tenth page the start of its article, by trafilatura; of the others all text."""
    from trafilatura import extract
    from trafilatura.utils import decode_file

    with open(raw, "w") as pages, open(held_out, "w") as articles:
        for number, path in enumerate(sorted(Path(folder).rglob("*.html"))):
            html = decode_file(path.read_bytes())
            if number % 10 == 0:
                article = extract(html, favor_precision=True, include_comments=False) or ""
                print(*article.split()[:60], file=articles)
            else:
                print(json.dumps({"id": path.name, "text": Page(html).text()}), file=pages)
