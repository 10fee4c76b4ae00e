"""What a tiny student keeps of a published classifier, which has labelled texts for it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.commands import ours, run
from bench.corpus import data_file
from bench.harness import GOOGLE_TINY, MINILM, alternate, table
from bench.inference import Row, write
from bench.peers.rows import read
from bench.teachers import TWO_MILLION_STEPS, prepare_both

SST_2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# As the authors of GoEmotions group its labels.
SENTIMENTS = {
    "POSITIVE": "admiration amusement approval caring desire excitement gratitude joy love "
    "optimism pride relief",
    "NEGATIVE": "anger annoyance disappointment disapproval disgust embarrassment fear grief "
    "nervousness remorse sadness",
}


def comments(side: str) -> list[tuple[str, frozenset[str]]]:
    return read(str(data_file(f"tasks/goemotions/{side}.tsv.xz")))


def with_one_sentiment(side: str) -> Iterator[Row]:
    names = data_file("tasks/goemotions/labels.txt").read_text().split()
    for text, ids in comments(side):
        for label, emotions in SENTIMENTS.items():
            if all(names[int(index)] in emotions.split() for index in ids):
                yield {"text": text, "label": label}


def students(work: Path) -> None:
    unlabelled = write(work / "texts.jsonl", ({"text": text} for text, _ in comments("train")))
    held_out = write(work / "held-out.jsonl", with_one_sentiment("test"))
    _, shards = prepare_both(work)
    flags = {"teacher": MINILM, "max_steps": TWO_MILLION_STEPS}
    run("burn-bert-mlm train", train_data=shards.train, output_dir=work / "taught", **flags)

    def row(name: str, start: Path | str) -> list[str]:
        report = run(
            "burn-bert-mlm finetune",
            model_name_or_path=start,
            teacher=SST_2,
            unlabelled_file=unlabelled,
            validation_file=held_out,
            output_dir=work / "student",
            overwrite_output_dir=True,
            learning_rate=1e-3,
            num_train_epochs=2,
        )
        predict = partial(ours, "burn-bert-mlm predict", input=held_out)
        models = {"teacher": SST_2, "student": work / "student"}
        times = alternate({key: partial(predict, model_name_or_path=models[key]) for key in models})
        return [
            name,
            f"{100 * report['teacher']:.1f}",
            f"{100 * report['mean']:.1f} ± {100 * report['deviation']:.1f}",
            f"{report['mean'] / report['teacher']:.1%}",
            f"{times['teacher'].seconds / times['student'].seconds:.0f}×",
        ]

    starts: dict[str, Path | str] = {
        "Taught by MiniLM": work / "taught",
        "Google's tiny BERT": GOOGLE_TINY,
    }
    header = ["Start", "Teacher's accuracy", "Student's", "Kept", "Speed of predict"]
    table("Students of an SST-2 classifier", header, (row(*start) for start in starts.items()))
