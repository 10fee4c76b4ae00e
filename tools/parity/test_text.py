"""Ids against `tokenizers` and `AutoTokenizer`, and text files from the field."""

import itertools
import json
import lzma
import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bench.commands import ROOT, CommandError, run
from huggingface_hub import hf_hub_download
from labelled import fixture_lines
from reference import GOOGLE_MODELS
from tokenizers import Tokenizer
from transformers import AutoTokenizer

SAMPLES = {
    "hindi": [
        "आज सुबह गाँव में बहुत बारिश हुई।",
        "बच्चे नदी के किनारे खेल रहे हैं।",
        "मेरी बहन कल दिल्ली से किताबें लाएगी।",
        "क्या तुमने पुराना क़िला देखा है?",
        "किसान खेतों में गेहूँ और चावल उगाते हैं।",
    ],
    "korean": [
        "오늘 아침에는 마을에 비가 많이 왔습니다.",
        "아이들이 강가에서 놀고 있어요.",
        "내일 누나가 서울에서 책을 가져올 거예요.",
        "그 오래된 성을 본 적이 있나요?",
        "농부들은 밭에서 밀과 콩을 기릅니다.",
    ],
    "chinese": [
        "今天早上村子里下了很大的雨。",
        "孩子们正在河边玩耍，直到6点。",
        "我姐姐明天会从北京带书来。",
        "你见过那座古老的城堡吗？",
        "农民用GPS在田里种小麦和水稻。",
    ],
}


def assert_same_ids(name, lines, expected, tmp_path):
    (tmp_path / "lines").write_bytes("".join(line + "\n" for line in lines).encode())
    run("bertsmith-dev encode", name, tmp_path / "lines", ids=tmp_path / "ids")
    ours = np.fromfile(tmp_path / "ids", "<i4")
    theirs = np.fromiter(itertools.chain.from_iterable([*ids, -1] for ids in expected), "<i4")
    if not np.array_equal(ours, theirs):
        size = min(len(ours), len(theirs))
        line = (theirs[: np.argmax(ours[:size] != theirs[:size])] == -1).sum()
        pytest.fail(f"the ids differ from line {line} on: {lines[line]!r}")


def assert_same_as_tokenizers(name, lines, tmp_path):
    reference = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    reference.encode_special_tokens = True
    batches = (lines[start : start + 20_000] for start in range(0, len(lines), 20_000))
    encoded = (reference.encode_batch_fast(batch, add_special_tokens=False) for batch in batches)
    assert_same_ids(name, lines, (one.ids for batch in encoded for one in batch), tmp_path)


@pytest.mark.parametrize("name", GOOGLE_MODELS)
def test_every_unicode_scalar_value_in_context(name, tmp_path):
    scalars = [chr(c) for c in range(0x110000) if c != 10 and not 0xD800 <= c < 0xE000]
    contexts = [f"{c} Ca{c}t e\u0301{c}\u0323" for c in scalars]
    lines = [" ".join(contexts[at : at + 8]) for at in range(0, len(contexts), 8)]
    assert_same_as_tokenizers(name, lines, tmp_path)


@pytest.mark.parametrize("name", GOOGLE_MODELS)
def test_random_text(name, tmp_path):
    chance = random.Random(0)
    parts = [*" \t\r\x0b.'#aA\u0301\u0338İΣ中한\u200d😀", "[MASK]", "##", "un", "ing", "x" * 49]
    parts += [word for lines in SAMPLES.values() for line in lines for word in line.split()]
    lines = ["".join(chance.choices(parts, k=chance.randrange(40))) for _ in range(5000)]
    assert_same_as_tokenizers(name, lines, tmp_path)


@pytest.mark.parametrize("name", GOOGLE_MODELS)
def test_every_corpus(data, name, tmp_path):
    paths = [*data.glob("corpora/*"), *data.glob("messy/*"), *data.glob("*/source/*")]
    texts = (
        lzma.decompress(p.read_bytes()) if p.suffix == ".xz" else p.read_bytes() for p in paths
    )
    lines = [line for text in texts for line in text.decode(errors="replace").split("\n")]
    assert_same_as_tokenizers(name, lines, tmp_path)


def assert_trains_well(lines, tmp_path, **flags):
    text, folder = tmp_path / "text.txt", tmp_path / "vocab"
    text.write_text("\n".join(lines))
    run("vocab-train", text, output_dir=folder, vocab_size=3000, **flags)
    [report] = run("vocab-check", folder, corpus=text, strict=True)["targets"]
    assert report["corpus"]["unknown_words"] == 0
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert_same_ids(
        folder, lines, tokenizer(lines, add_special_tokens=False)["input_ids"], tmp_path
    )
    return tokenizer


@pytest.mark.parametrize("cased", [False, True])
@pytest.mark.parametrize("language", ["english", *SAMPLES])
def test_trained_vocabularies(language, cased, tmp_path):
    lines = SAMPLES.get(language) or fixture_lines("corpus.txt")
    assert_trains_well(lines, tmp_path, cased=cased)


@pytest.mark.parametrize("flags", [{}, {"cased": True}, {"strip_accents": "true"}])
def test_trained_on_romanian(data, flags, tmp_path):
    assert_trains_well(
        (data / "corpora/romanian-rrt.txt").read_text().splitlines(), tmp_path, **flags
    )


def test_transformers_applies_replacements_and_the_delimiter(tmp_path):
    lines = ["Şi|ţară|şi|oraş", "și țară"]
    tokenizer = assert_trains_well(lines, tmp_path, replace=["ş=ș", "ţ=ț"], word_delimiter="|")
    assert tokenizer.tokenize(lines[0]) == ["și", "țară", "și", "oraș"]
    assert tokenizer("și", "țară")["token_type_ids"] == [0, 0, 0, 1, 1]


def split(path, folder, **flags):
    run("corpus-split", path, output_dir=folder, validation_fraction=0, **flags)
    return (folder / "train.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("udhr-french-latin1.txt", "latin1"),
        ("udhr-romanian-iso8859-2.txt", "iso-8859-2"),
        ("inaugural-2005-stray-bytes.txt", None),
        ("state-of-the-union-1970-stray-bytes.txt", None),
    ],
)
def test_messy_files(data, name, encoding, tmp_path):
    path = data / "messy" / name
    raw = path.read_bytes().splitlines()
    first = next(number for number, line in enumerate(raw, 1) if not line.isascii())
    with pytest.raises(CommandError, match=f"{name}:{first}: .*\n.*--encoding.*--skip-invalid"):
        split(path, tmp_path)
    lines = [line.decode(encoding or "ascii").strip() for line in raw if encoding or line.isascii()]
    flags = {"encoding": encoding} if encoding else {"skip_invalid": True}
    assert split(path, tmp_path, **flags) == [line for line in lines if line]


def test_parquet_parts_without_text_as_pandas_types_them(tmp_path):
    (tmp_path / "in").mkdir()
    parts = [{"text": ["a", "b"]}, {"text": pa.array([None] * 3, pa.float64())}, {}]
    for index, columns in enumerate(parts):
        pq.write_table(pa.table(columns), tmp_path / f"in/{index}.parquet")
    assert split(tmp_path / "in", tmp_path / "out") == ["a", "b"]


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "brotli", "lz4", "none"])
def test_parquet_from_arrow(compression, tmp_path):
    texts = [None if row % 7 == 0 else f"rând {row % 50}" for row in range(500)]
    table = pa.table({"id": range(500), "tags": [["a"]] * 500, "text": texts})
    pq.write_table(table, tmp_path / "a.parquet", compression=compression, row_group_size=90)
    assert split(tmp_path / "a.parquet", tmp_path / "out") == [text for text in texts if text]


def test_the_default_corpus_is_what_its_generator_prints():
    printed = subprocess.check_output([sys.executable, ROOT / "fixtures/make_corpus.py"])
    assert printed == (ROOT / "fixtures/corpus.txt").read_bytes()


@pytest.mark.parametrize(
    ("kind", "id_"), [("uint64", 2**63 + 5), ("uint32", 2**31 + 5), ("int64", -5), ("int32", -5)]
)
def test_parquet_ids_keep_their_sign(kind, id_, tmp_path):
    table = pa.table({"id": pa.array([id_], kind), "text": ["The owl lives in the forest."]})
    pq.write_table(table, tmp_path / "a.parquet")
    run("corpus-clean", tmp_path / "a.parquet", output_dir=tmp_path / "out")
    assert json.loads((tmp_path / "out/documents.jsonl").read_text())["id"] == id_
