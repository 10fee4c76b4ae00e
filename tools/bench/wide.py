"""Every command on a small and a large input that no other benchmark has, beside its best peer."""

import lzma
import os
import resource
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.cleaning import cleaning_peer
from bench.commands import Measured, measure, ours, peer, write_shards
from bench.corpus import data_file, full_rows, unpacked
from bench.harness import (
    GOOGLE,
    GOOGLE_TINY,
    MODERNBERT,
    OTHER_TOKENIZERS,
    alternate,
    local_model,
    table,
    timed_into,
)
from bench.inference import CLASSIFIERS, emotions, prepare, write
from bench.text import local_tokenizer
from bench.training import MODERN_BASE, MODERN_TINY, PEER_CONFIG, SPEED, command, shards

Timed = Callable[[], Measured]
# What is done, to what, our command, the peer's name, and the peer.
Contest = tuple[str, str, Timed, str, Timed]
SHUFFLED_ROWS = 60_000


def with_seconds(run: Timed, seconds: Callable[[Measured], float]) -> Timed:
    """`run`, with the time that its report gives in place of the process's."""

    def timed() -> Measured:
        done = run()
        return Measured(done.report, seconds(done), done.peak_mb)

    return timed


def theirs(function: str, *arguments: object) -> Timed:
    return with_seconds(partial(peer, function, *arguments), lambda done: done.report["seconds"])


def per_unit(run: Timed, rate: str, units: int) -> Timed:
    return with_seconds(run, lambda done: units / done.report[rate])


def corpora(work: Path) -> dict[str, Path]:
    small = shutil.copy(data_file("corpora/romanian-rrt.txt"), work)
    large = work / "mixed.txt"
    parts = [unpacked("javanese-5mb", work), data_file("corpora/europarl-en.txt")]
    large.write_bytes(b"".join(part.read_bytes() for part in parts))
    return {"0.2 MB": Path(small), "8 MB": large}


def text_tools(work: Path) -> Iterator[Contest]:
    out, google = work / "out", local_tokenizer(work)
    (work / "theirs").mkdir()
    for size, text in corpora(work).items():
        run = partial(timed_into, out, source=text)
        documents = work / f"{text.stem}-documents"
        write(documents / "0.jsonl", ({"text": line} for line in text.read_text().splitlines()))
        gaoya = partial(cleaning_peer, "gaoya", documents, work / "gaoya")
        gaoya_alone = with_seconds(gaoya, lambda done: done.report["seconds"])
        clean = partial(timed_into, out, "corpus-clean", documents)
        yield "`corpus-clean`", size, clean, "gaoya", gaoya_alone
        split = partial(run, command="corpus-split", validation_fraction=0.02)
        yield "`corpus-split`", size, split, "`datasets`", theirs("wide.split", text)
        train = partial(run, command="vocab-train", vocab_size=4096)
        their_vocabulary = theirs("text.train_vocabulary", text, 4096, work / "theirs")
        yield "`vocab-train`", size, train, "`tokenizers`", their_vocabulary
        check = partial(ours, "vocab-check", google, corpus=text)
        yield (
            "`vocab-check`",
            size,
            check,
            "`tokenizers`",
            theirs("wide.count_unknown", google, text),
        )
        kinds = {"WordPiece": GOOGLE, "BPE": MODERNBERT, "Unigram": OTHER_TOKENIZERS[1]}
        for kind, name in kinds.items():
            flags = {"tokenizer": local_tokenizer(work, name), "packing": "concat"}
            rows = partial(run, command="shard-writer", **flags)
            processes = None if size == "0.2 MB" else os.cpu_count()
            mapping = partial(peer, "text.map_and_group", name, text, processes)
            grouped = with_seconds(mapping, lambda done: sum(done.report.values()))
            yield f"`shard-writer`, {kind}", size, rows, "`datasets`", grouped


def loader(work: Path) -> Iterator[Contest]:
    # Enough descriptors for h5py to keep every shard open.
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    *_, text = corpora(work).values()
    for copies in (1, 60):
        (work / "copies.txt").write_bytes(text.read_bytes() * copies)
        storage = {"compression": "gzip", "max_shard_size": 1}
        folder = write_shards(work / "copies.txt", local_tokenizer(work), work / "gzip", **storage)
        read = partial(ours, "hdf5-loader bench", folder, num_samples=SHUFFLED_ROWS)
        h5py = partial(peer, "text.read_rows", folder, 10_000)
        own, other = (per_unit(side, "rows_per_second", SHUFFLED_ROWS) for side in (read, h5py))
        yield "`hdf5-loader`", f"{len(list(folder.glob('*.h5'))):,} gzip shards", own, "h5py", other


def training(work: Path) -> Iterator[Contest]:
    for job in (MODERN_TINY, MODERN_BASE):
        shape = (job.shape() | PEER_CONFIG, shards(work), job.rows, job.steps)
        sides = (
            partial(measure, command(work, job)),
            partial(peer, "training.speed", "tuned", *shape),
        )
        own, other = (per_unit(side, SPEED, 10_000) for side in sides)
        yield "`train`, 10,000 tokens", job.name, own, "Tuned PyTorch", other
    for rows in (200, 5000):
        train, held_out = work / "train.tsv", work / "held-out.tsv"
        lines = [
            f"{row['text']}\t{row['label']}\n"
            for row in emotions("train")
            if '"' not in row["text"]
        ]
        train.write_text("".join(["text\tlabel\n", *lines[:rows]]))
        held_out.write_text("".join(["text\tlabel\n", *lines[: rows // 5]]))
        flags = {"train_file": train, "validation_file": held_out, "output_dir": work / "finetuned"}
        run = {"learning_rate": 1e-3, "seeds": 1, "num_train_epochs": 2, "precision": "f32"}
        finetune = partial(
            ours,
            "burn-bert-mlm finetune",
            model_name_or_path=local_model(GOOGLE_TINY),
            overwrite_output_dir=True,
            **flags,
            **run,
        )
        trainer = theirs("downstream.finetune", GOOGLE_TINY, train, held_out, 1e-3, 0, 2)
        yield "`finetune`", f"{rows:,} rows", finetune, "`Trainer`", trainer


def inference(work: Path) -> Iterator[Contest]:
    model = local_model(GOOGLE)
    use = partial(ours, model_name_or_path=model, device="cpu")
    lines = data_file("corpora/europarl-en.txt").read_text().splitlines()
    with lzma.open(data_file("tasks/blimp.jsonl.xz"), "rt") as file:
        pairs = file.readlines()[::-100]
    for count in (40, 400):
        (work / "lines.txt").write_text("\n".join(lines[:count]))
        rows = full_rows(work / "lines.txt", model, work / "rows")
        evaluate = partial(use, "burn-bert-mlm eval", eval_data=rows)
        pytorch = theirs("wide.evaluate", model, rows)
        yield "`eval`", f"{count} lines", evaluate, "Tuned PyTorch", pytorch
    for count in (5, 50):
        (work / "pairs.jsonl").write_text("".join(pairs[:count]))
        score = partial(use, "burn-bert-mlm score", pairs=work / "pairs.jsonl")
        pytorch = theirs("downstream.score_pairs", model, work / "pairs.jsonl")
        yield "`score`", f"{count} pairs", score, "Tuned PyTorch", pytorch
    for count in (1, 200):
        texts = [f"{' '.join(line.split()[:20])} [MASK]." for line in lines[:count]]
        fill = partial(use, "burn-bert-mlm fill-mask", *texts)
        pipeline = theirs("wide.fill_masks", model, texts)
        yield "`fill-mask`", f"{count} text(s)", fill, "`pipeline`", pipeline
    prepare(work)
    for count in (100, 3000):
        path = write(work / "texts.jsonl", ({"text": line} for line in lines[:count]))
        job = ("inference.predict", "OpenVINO", "f32", CLASSIFIERS[0].folder, [path])
        openvino = with_seconds(partial(peer, *job), lambda done: done.report[0]["seconds"])
        predict = partial(CLASSIFIERS[0].predict, "f32", path)
        yield "`predict`", f"{count:,} lines", predict, "OpenVINO", openvino


def row(contest: Contest) -> list[str]:
    job, size, own, name, other = contest
    seconds, their_seconds = (side.seconds for side in alternate({"": own, name: other}).values())
    ratio = f"{their_seconds / seconds:.1f}×"
    return [job, size, f"{seconds:.3f}", name, f"{their_seconds:.3f}", ratio]


def wide(work: Path) -> None:
    contests = (one for part in (text_tools, loader, training, inference) for one in part(work))
    header = ["Command", "Input", "Ours", "Peer", "Peer's", "Ratio"]
    table("Every command, in seconds", header, map(row, contests))
