"""Published tokenizers of every kind, and our own for many languages, against Transformers."""

import json
import lzma
import re

import pytest
from bench.commands import attempt, pretrain, run, write_shards
from bench.harness import OTHER_TOKENIZERS
from labelled import fixture_lines, write_lines
from reference import GOOGLE_MODELS, plain_labels, read_shards, unmasked_rows
from tokenizers import Tokenizer
from transformers import AutoTokenizer

PUBLISHED = [
    *OTHER_TOKENIZERS,
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    *GOOGLE_MODELS,
]
LINES = [
    "Unbelievably, the archaeologist's notebooks (1921) survived.",
    "Ştiinţa și țara; Vie\u0323\u0302t Nam; \ufb01ne.",
    "می\u200cروم\u200f [URL] 図書館で本を読む 😀",
]


def written(tmp_path, lines):
    return write_lines(tmp_path / "text.txt", lines)


def shards_of(lines, tokenizer, tmp_path, packing="pad", **flags):
    text = written(tmp_path, lines)
    return write_shards(text, tokenizer, tmp_path / "shards", packing=packing, **flags)


@pytest.fixture(scope="session")
def udhr(data):
    """The Universal Declaration of Human Rights, as a `code` and a `text` for each language."""
    with lzma.open(data / "tasks/udhr.jsonl.xz", "rt") as file:
        return [json.loads(line) for line in file]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_tokenizer_passes_with_transformers_counts(name, tmp_path):
    lines = fixture_lines("corpus.txt", 2000) + LINES
    [report] = run("vocab-check", name, corpus=written(tmp_path, lines))["targets"]
    warned = {finding["rule"] for finding in report["findings"] if finding["severity"] != "note"}
    assert warned == ({"normalization-twins"} if "multilingual" in name else set())
    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = tokenizer(lines, add_special_tokens=False)["input_ids"]
    assert (report["tokens"], report["corpus"]["pieces"]) == (len(tokenizer), sum(map(len, ids)))


@pytest.mark.parametrize("name", OTHER_TOKENIZERS)
def test_whole_words_are_masked_with_other_kinds(name, tmp_path):
    line = "Unbelievably, the archaeologist (Zimmermann) catalogued 1921 notebooks in Thessaloniki."
    flags = {"whole_word": True, "mlm_probability": 0.3, "max_seq_length": 40}
    shards = shards_of([line] * 300, name, tmp_path, **flags)
    encoded = AutoTokenizer.from_pretrained(name)(line, return_offsets_mapping=True)
    assert unmasked_rows(shards) == [encoded["input_ids"]] * 300
    is_target = plain_labels(read_shards(shards)) != -100
    offsets, inside = encoded["offset_mapping"][1:-1], 0
    for at, ((_, end), (start, _)) in enumerate(zip(offsets, offsets[1:], strict=False), 1):
        # SentencePiece may give a word's leading space a token of its own.
        is_lone_space = encoded.tokens()[at] == "▁"
        is_one_word = is_lone_space or (end == start and line[start - 1 : start + 1].isalnum())
        assert (is_target[:, at] == is_target[:, at + 1]).all() == is_one_word, line[start:]
        inside += is_one_word
    assert inside > 5


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"normalize": "nfkc", "replace": "ş=ș"},
        {"keep_joiners": True},
        {"keep_ideographs": True, "normalize": "none"},
    ],
)
def test_transformers_follows_the_flags_for_languages(flags, tmp_path):
    text, vocab = written(tmp_path, LINES), tmp_path / "vocab"
    run("vocab-train", text, output_dir=vocab, vocab_size=400, **flags)
    shards = shards_of(LINES, vocab, tmp_path)
    pretrain(shards, tmp_path / "model", max_steps=1)
    for folder in (vocab, tmp_path / "model"):
        assert unmasked_rows(shards) == AutoTokenizer.from_pretrained(folder)(LINES)["input_ids"]
    card = (tmp_path / "model/README.md").read_text()
    assert ("`BertTokenizer` ignores" in card) == ("keep_ideographs" not in flags)


def test_a_users_own_special_token_is_one_token_before_and_after_training(vocab, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(vocab)
    tokenizer.add_special_tokens({"additional_special_tokens": ["[URL]"]})
    tokenizer.save_pretrained(tmp_path / "own")
    shards, model = shards_of(LINES, tmp_path / "own", tmp_path), tmp_path / "model"
    pretrain(shards, model, max_steps=1)
    exported = AutoTokenizer.from_pretrained(model)
    assert unmasked_rows(shards) == tokenizer(LINES)["input_ids"] == exported(LINES)["input_ids"]
    assert "[URL]" in exported.all_special_tokens


def listed(index, content, **traits):
    token = {"content": content, "special": True, "normalized": False} | traits
    return {"added_tokens_decoder": {index: token}}


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[URL]", *"[]", "url", "co", "##vid"]


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"bos_token": "[URL]"},
        {"url_token": "[URL]"},
        {"additional_special_tokens": ["[URL]"], "split_special_tokens": True},
        listed(5, "[URL]"),
        listed(5, "[URL]", normalized=True),
        listed(len(WORDS), "covid", special=False, normalized=True),
        listed(len(WORDS), "Covid", special=False),
    ],
)
def test_tokens_that_the_settings_add_are_matched_as_in_transformers(settings, has_json, tmp_path):
    folder, line = tmp_path / "model", "url [URL] [url] covid Covid"
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if has_json:
        AutoTokenizer.from_pretrained(folder).backend_tokenizer.save(f"{folder}/tokenizer.json")
    (folder / "tokenizer_config.json").write_text(json.dumps(config | settings))
    shards = shards_of([line], folder, tmp_path)
    for loaded in folder, shards:
        assert unmasked_rows(shards) == [AutoTokenizer.from_pretrained(loaded)(line)["input_ids"]]


def test_no_language_of_the_udhr_has_false_twins(udhr, tmp_path):
    found = set()
    for record in udhr:
        text = written(tmp_path, [record["text"]])
        done = attempt("vocab-train", text, output_dir=tmp_path / "vocab", vocab_size=4000)
        assert done.returncode == 0, done.stderr
        twins = re.findall(r"--replace (\S+)", done.stderr)
        found |= {(record["code"], twin) for twin in twins[:1]}
    # Idoma's text has two open o's.
    assert len(udhr) > 400 and found == {("idu", "\u1d10=\u0254")}


@pytest.mark.parametrize("name", OTHER_TOKENIZERS)
def test_other_kinds_give_the_ids_of_tokenizers_in_every_language(name, udhr, tmp_path):
    lines = [line.strip() for record in udhr for line in record["text"].split("\n")]
    theirs = Tokenizer.from_pretrained(name).encode_batch_fast([line for line in lines if line])
    shards = shards_of(lines, name, tmp_path, "concat", max_seq_length=4096)
    ours = [int(id) for row in unmasked_rows(shards) for id in row]
    assert ours == [id for line in theirs for id in line.ids]


def test_xlm_r_trimmed_to_romanian(data, udhr, tmp_path):
    name, corpus = "FacebookAI/xlm-roberta-base", data / "corpora/romanian-rrt.txt"
    run("vocab-train", corpus, trim=name, output_dir=tmp_path)
    whole = Tokenizer.from_pretrained(name)
    trimmed = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    text = corpus.read_text()
    assert trimmed.encode(text).tokens == whole.encode(text).tokens
    declarations = [record["text"] for record in udhr if record["code"].startswith("ron")]
    assert declarations
    for text in declarations:
        unknown = [own.encode(text).ids.count(own.token_to_id("<unk>")) for own in (trimmed, whole)]
        assert unknown[0] == unknown[1]
    # Each token has a row of 768 and a bias, and the published model has 278,295,186 weights.
    dropped = 769 * (whole.get_vocab_size() - trimmed.get_vocab_size())
    assert dropped > 0.6 * 278_295_186
