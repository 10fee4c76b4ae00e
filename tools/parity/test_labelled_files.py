"""Files as other programs write them, and the snippet in a finetuned model's card."""

import json

import datasets
import labelled
import openpyxl
import pytest
import test_families
from bench.commands import run
from test_finetuning import finetune
from test_multi_label import write as write_lists

start = test_families.start


def job(folder):
    return json.loads((folder / "finetune.json").read_text())


def from_card(folder):
    """The function `predict` of the card's snippet."""
    code = (folder / "README.md").read_text().split("```python\n")[1].split("```")[0]
    names = {}
    exec(code.replace('MODEL = "."', f"MODEL = {str(folder)!r}"), names)
    return names["predict"]


@pytest.mark.parametrize(
    ("family", "kind"),
    [*(("modernbert", kind) for kind in [*labelled.KINDS, "lists"]), ("xlm-r", "words")],
)
def test_the_cards_snippet_gives_what_predict_gives(start, tmp_path, family, kind):
    start(family, tmp_path / "start")
    if kind == "lists":
        _, rows = write_lists(tmp_path, "train", 100), write_lists(tmp_path, "validation", 40)
        files = {f"{side}_file": tmp_path / f"{side}.jsonl" for side in ("train", "validation")}
    else:
        files, _, rows = labelled.write(tmp_path, kind, 100, 20)
    ours = tmp_path / "ours"
    finetune(tmp_path / "start", ours, kind, max_steps=30, **files)
    results = run("burn-bert-mlm predict", model_name_or_path=ours, input=files["validation_file"])
    predict = from_card(ours)
    for row, result in zip(rows, results, strict=True):
        theirs = predict(*(row[key] for key in ("text", "text_pair", "tokens") if key in row))
        if kind == "words":
            assert theirs == [word["label"] for word in result["words"]]
            continue
        found, theirs = (result["labels"], theirs) if kind == "lists" else ([result], [theirs])
        assert [(label["label"], label["score"]) for label in found] == [
            (label["label"], pytest.approx(label["score"], abs=1e-4)) for label in theirs
        ]


def test_rows_past_the_positions_of_a_model_with_rope(start, tmp_path):
    start("modernbert", tmp_path / "start")
    rows = [
        row | {"text": " ".join([row["text"]] * 12)}
        for row in labelled.records("texts", "train", 30)
    ]
    path, ours = (
        labelled.write_lines(tmp_path / "long.jsonl", map(json.dumps, rows)),
        tmp_path / "ours",
    )
    report = finetune(
        tmp_path / "start", ours, "words", max_steps=5, train_file=path, validation_file=path
    )
    assert (
        report["counts"]["train"]["too_long"] == 0 and job(ours)["settings"]["max_seq_length"] > 86
    )
    results, predict = (
        run("burn-bert-mlm predict", model_name_or_path=ours, input=path),
        from_card(ours),
    )
    expected = [predict(row["text"])["score"] for row in rows]
    assert [result["score"] for result in results] == pytest.approx(expected, abs=1e-4)


def test_a_sentencepiece_tagger_parts_words_at_punctuation_and_ideographs(start, tmp_path):
    start("xlm-r", tmp_path / "start")
    files, _, _ = labelled.write(tmp_path, "words", 20, 10)
    finetune(tmp_path / "start", tmp_path / "ours", "words", max_steps=1, **files)
    (result,) = run(
        "burn-bert-mlm predict", "In Oslo, 北京 (née)", model_name_or_path=tmp_path / "ours"
    )
    assert [word["text"] for word in result["words"]] == [
        "In",
        "Oslo",
        ",",
        "北",
        "京",
        "(",
        "née",
        ")",
    ]


def test_openpyxl_and_datasets_write_the_same_rows_as_json(start, tmp_path):
    start("bert-relu", tmp_path / "start")

    def read(path):
        flags = {"train_file": path, "validation_file": path, "overwrite_output_dir": True}
        finetune(tmp_path / "start", tmp_path / "ours", "words", max_steps=1, **flags)
        return job(tmp_path / "ours")["inputs"][2]

    def as_json(rows):
        return read(labelled.write_lines(tmp_path / "rows.jsonl", map(json.dumps, rows)))

    rows = [{"text": f'the owl {at}\nsaw "é", {at}', "label": at % 3} for at in range(20)]
    book = openpyxl.Workbook()
    for cells in [
        ["Tickets"],
        [],
        ["Text", "Label"],
        *(list(row.values()) for row in rows),
        ["late", "#N/A"],
    ]:
        book.active.append(cells)
    book.create_sheet("Hidden").append(["text", "label"])
    book["Hidden"].sheet_state = "hidden"
    book.save(tmp_path / "rows.xlsx")
    assert read(tmp_path / "rows.xlsx") == as_json(rows)

    # The ids of a ClassLabel are kept, also that of a class without rows.
    names = ["z", "y", "x", "w"]
    table = datasets.Dataset.from_list(rows).cast_column("label", datasets.ClassLabel(names=names))
    table.to_parquet(tmp_path / "classes.parquet")
    read(tmp_path / "classes.parquet")
    assert (
        list(json.loads((tmp_path / "ours/config.json").read_text())["id2label"].values()) == names
    )

    owl = {"start": 4, "end": 7, "label": "BIRD"}
    rows = [{"text": row["text"], "spans": [owl] * (row["label"] > 0)} for row in rows]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "spans.parquet")
    assert read(tmp_path / "spans.parquet") == as_json(rows)
