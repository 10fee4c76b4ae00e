"""Other tools' removal of near copies, from files to files."""

import shutil
import time
from pathlib import Path


def with_datatrove(source: str, work: str, cores: int) -> dict[str, float]:
    """datatrove's four stages with their defaults: word 5-grams, and 14 bands of 8."""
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


def with_gaoya(source: str, output: str) -> dict[str, float]:
    """gaoya splits the texts into words itself, on every core."""
    import orjson
    from gaoya.minhash import MinHashStringIndex

    started = time.perf_counter()
    lines = read_lines(source)
    texts = [orjson.loads(line)["text"] for line in lines]
    shape = {"num_bands": 16, "band_size": 8, "ngram_range": (5, 5), "id_container": "smallvec"}
    index = MinHashStringIndex(jaccard_threshold=0.8, lowercase=True, **shape)
    index.par_bulk_insert_docs(list(range(len(texts))), texts)
    matches = index.par_bulk_query(texts)
    kept = [line for at, line in enumerate(lines) if min(matches[at], default=at) >= at]
    Path(output).write_bytes(b"\n".join(kept))
    return {"seconds": time.perf_counter() - started, "kept": len(kept)}
