"""`predict` beside PyTorch, ONNX Runtime and OpenVINO, in each precision."""

import csv
import json
import lzma
import random
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.commands import TARGET, Measured, ours, peer
from bench.corpus import data_file, english
from bench.harness import GOOGLE, MINILM, MODERNBERT, alternate, table
from bench.peers.rows import read
from bench.training import has_bf16

# Finetuning and converting the models takes minutes, so they are kept.
MODELS = TARGET / "bench-models"
PEERS = {
    "f32": ["PyTorch", "ONNX Runtime", "OpenVINO"],
    "bf16": ["PyTorch", "OpenVINO"],
    "int8": ["ONNX Runtime", "OpenVINO"],
}
# Its factors stay in the caches, so it comes closest to the processor's limit.
BEST_MATMUL = (384, 1536, 1536, "b")
WORDS_IN_A_LONG_TEXT = 170

Row = dict[str, str]


def intents(side: str) -> list[Row]:
    path = data_file(f"tasks/banking77/{side}.tsv")
    return [{"text": text, "label": label} for text, label in read(str(path))]


def emotions(side: str) -> list[Row]:
    """The rows of GoEmotions that have one label."""
    rows = read(str(data_file(f"tasks/goemotions/{'train' if side == 'train' else 'dev'}.tsv.xz")))
    return [{"text": text, "label": f"e{min(ids)}"} for text, ids in rows if len(ids) == 1]


def entailment(side: str) -> list[Row]:
    path = data_file(f"tasks/snli-cad/{'train.tsv.xz' if side == 'train' else 'test.tsv'}")
    with (lzma.open if side == "train" else open)(path, "rt", encoding="utf8") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    return [dict(zip(("text", "text_pair", "label"), row, strict=True)) for row in rows]


@dataclass(frozen=True)
class Classifier:
    """A published model, finetuned for one epoch on some rows of a task."""

    name: str
    start: str
    task: str
    rows: Callable[[str], list[Row]]
    training_rows: int
    rate: float
    # How much text a file has, so that the peers take several seconds.
    words: int

    @property
    def folder(self) -> Path:
        return MODELS / self.name

    def prepare(self, work: Path) -> None:
        if (self.folder / "int8.xml").exists():
            return
        rows = random.Random(0).sample(self.rows("train"), self.training_rows)
        train = write(MODELS / f"{self.name}.jsonl", rows)
        ours(
            "burn-bert-mlm finetune",
            model_name_or_path=self.start,
            train_file=train,
            validation_file=write(work / "few.jsonl", rows[:100]),
            output_dir=self.folder,
            learning_rate=self.rate,
            num_train_epochs=1,
            max_seq_length=512,
            per_device_train_batch_size=16,
            seeds=1,
        )
        fused = peer("inference.convert", self.folder, train).report
        print(f"ONNX Runtime's optimizer has fused in {self.name}: {fused}", file=sys.stderr)

    def predict(self, precision: str, path: Path) -> Measured:
        flags = {"model_name_or_path": self.folder, "precision": precision, "device": "cpu"}
        # A virtual machine is slow to hand out memory that was long free. The peers warm up too.
        ours("burn-bert-mlm predict", "A text.", **flags)
        return ours("burn-bert-mlm predict", input=path, **flags)

    def flop(self, lengths: list[int]) -> float:
        """The products that a classifier needs: its last layer has only keys and values for all."""
        config = json.loads((self.folder / "config.json").read_text())
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        is_modern = config["model_type"] == "modernbert"
        dense = hidden * (4 * hidden + (3 if is_modern else 2) * config["intermediate_size"])
        # ModernBERT's classifier reads the mean of all tokens.
        whole = layers if config.get("classifier_pooling") == "mean" else layers - 1
        windows = [129 if is_modern and layer % 3 else 512 for layer in range(whole)]
        pairs = sum(length * min(length, window) for length in lengths for window in windows)
        rest = (layers - whole) * 2 * hidden * hidden
        return float(2 * (sum(lengths) * (whole * dense + rest) + 2 * hidden * pairs))


CLASSIFIERS = [
    Classifier("MiniLM", MINILM, "Banking77", intents, 10_000, 3e-4, 70_000),
    Classifier("BERT-base", GOOGLE, "SNLI", entailment, 3_000, 5e-5, 10_000),
    Classifier("ModernBERT-base", MODERNBERT, "GoEmotions", emotions, 3_000, 1e-4, 8_000),
]


def write(path: Path, rows: Iterable[Row]) -> Path:
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def texts(work: Path, words: int) -> dict[str, Path]:
    """Short texts are customers' questions. The others are cut from the English corpus."""
    chance, prose = random.Random(0), english(work).read_text()[: 100 * words].split()

    def passage(length: int) -> str:
        start = chance.randrange(len(prose) - length)
        return " ".join(prose[start : start + length])

    questions = [row["text"] for row in intents("train")]
    kinds: dict[str, Callable[[], str]] = {
        "short": lambda: chance.choice(questions),
        "long": lambda: passage(WORDS_IN_A_LONG_TEXT),
        "mixed": lambda: passage(round(2 ** chance.uniform(2, 8.3))),
    }

    def rows(draw: Callable[[], str]) -> Iterator[Row]:
        left = words
        while left > 0:
            yield {"text": (text := draw())}
            left -= len(text.split())

    return {kind: write(work / f"{kind}.jsonl", rows(draw)) for kind, draw in kinds.items()}


def speed_rows(
    classifier: Classifier, precision: str, rate: float, work: Path
) -> Iterator[list[str]]:
    files = texts(work, classifier.words)
    job = (precision, classifier.folder, list(files.values()))
    contenders = {kind: partial(classifier.predict, precision, files[kind]) for kind in files}
    contenders |= {
        name: partial(peer, "inference.predict", name, *job) for name in PEERS[precision]
    }
    results = alternate(contenders)
    for index, kind in enumerate(files):
        seconds = results[kind].seconds
        theirs = {
            name: statistics.median(done.report[index]["seconds"] for done in results[name].rounds)
            for name in PEERS[precision]
        }
        best = min(theirs.values())
        flop = classifier.flop(results["OpenVINO"].rounds[0].report[index]["lengths"])
        yield [
            f"{classifier.name}, {kind}",
            f"{seconds:.2f}",
            *(f"{theirs[name]:.2f}" for name in PEERS[precision]),
            f"{best / seconds:.2f}×",
            f"{flop / seconds / rate / 1e9:.0%} / {flop / best / rate / 1e9:.0%}",
        ]


def accuracy_row(classifier: Classifier, work: Path) -> list[str]:
    rows = classifier.rows("validation")
    path = write(work / "held-out.jsonl", rows)
    answers = [
        [answer["label"] for answer in classifier.predict(precision, path).report]
        for precision in ("f32", "int8")
    ]
    for name in PEERS["int8"]:
        (theirs,) = peer("inference.predict", name, "int8", classifier.folder, [path]).report
        answers.append(theirs["labels"])

    def share(labels: list[str], expected: list[str]) -> float:
        return 100 * statistics.mean(a == b for a, b in zip(labels, expected, strict=True))

    truth = [row["label"] for row in rows]
    return [
        f"{classifier.name} on {classifier.task}, {len(rows):,} rows",
        f"{share(answers[0], truth):.2f}",
        *(f"{share(own, truth):.2f} ({share(own, answers[0]):.1f}%)" for own in answers[1:]),
    ]


def one_text() -> list[str]:
    flags = {"model_name_or_path": CLASSIFIERS[0].folder, "device": "cpu"}
    runs = [ours("burn-bert-mlm predict", "Where is my card?", **flags) for _ in range(21)]
    return [f"{1000 * statistics.median(done.seconds for done in runs):.0f}"]


def prepare(work: Path) -> None:
    requirements = Path(__file__).with_name("requirements-inference.txt")
    uv = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", sys.executable]
    subprocess.run([*uv, "-r", str(requirements)], check=True)
    for classifier in CLASSIFIERS:
        classifier.prepare(work)


def speed(work: Path) -> None:
    prepare(work)
    table("One short text with MiniLM", ["Milliseconds from start to exit"], [one_text()])
    matmuls = [ours("bertsmith-dev matmul", *BEST_MATMUL).report for _ in range(10)]
    for precision in PEERS if has_bf16() else ["f32", "int8"]:
        rate = max(report[f"packed_{precision}"] for report in matmuls)
        header = ["Texts", "Ours", *PEERS[precision], "Ratio", f"Shares of {rate:,.0f} GOP/s"]
        rows = (row for one in CLASSIFIERS for row in speed_rows(one, precision, rate, work))
        table(f"Seconds in {precision}", header, rows)


def accuracy(work: Path) -> None:
    prepare(work)
    header = ["Classifier", "f32", "Our int8", *(f"{name}'s" for name in PEERS["int8"])]
    rows = (accuracy_row(classifier, work) for classifier in CLASSIFIERS)
    table("Accuracy, and the answers that stay the same", header, rows)
