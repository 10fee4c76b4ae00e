"""The tokenizer of a continued model behaves as its source's does, in Transformers 4 and 5."""

import json
import string

import describe_tokenizers
import pytest
import transformers
from bench.commands import pretrain, run, write_shards
from describe_tokenizers import LINES, describe
from labelled import write_lines
from reference import in_transformers_4, unmasked_rows
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

BERT = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
BERT_ROLES = {f"{token[1:-1].lower()}_token": token for token in BERT}
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>"]
# As in camembert-base, `<unk>` comes twice.
CAMEMBERT = ["<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>", "<s>", "</s>"]
WORDS = ["the", "owl", "lives", "in", "forest"]


def word_list(folder, more=()):
    letters = [prefix + letter for letter in string.ascii_letters for prefix in ("", "##")]
    (folder / "vocab.txt").write_text("\n".join([*BERT, *WORDS, *more, *letters]) + "\n")


def byte_level(special, mask):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    special = [*special, AddedToken(mask, lstrip=True, special=True)]
    trainer = BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([" ".join(WORDS)], trainer)
    return tokenizer


def roberta(folder):
    tokenizer = byte_level(ROBERTA, "<mask>")
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    tokenizer.save(str(folder / "tokenizer.json"))


def vocab_and_merges(folder):
    byte_level(ROBERTA, "<mask>").model.save(str(folder))


def modernbert(folder):
    tokenizer = byte_level(BERT[:4], "[MASK]")
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def unigram(folder, special=ROBERTA, fillers=0):
    pieces = [*(f"▁{word}" for word in WORDS), *f"▁{string.ascii_letters}"]
    pieces += [f"▁{number}" for number in range(fillers)]
    scored = [(token, 0.0) for token in special] + [(piece, -5.0) for piece in pieces]
    tokenizer = Tokenizer(models.Unigram([*scored, ("<mask>", 0.0)], unk_id=3))
    tokenizer.add_special_tokens([*special, AddedToken("<mask>", lstrip=True, special=True)])
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    ids = [(token, special.index(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", ids
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def new_vocabulary(folder):
    text = write_lines(folder.parent / "text.txt", ["ılık ırmak için café", *LINES[:1]])
    run("vocab-train", text, output_dir=folder, vocab_size=200)


# The model type, what writes the vocabulary, and tokenizer_config.json.
SOURCES = {
    "bert": ("bert", word_list, {"do_lower_case": False, "padding_side": "left"}),
    "bert-with-a-placeholder": (
        "bert",
        lambda folder: word_list(folder, ["[URL]"]),
        {"do_lower_case": False, "additional_special_tokens": ["[URL]"]},
    ),
    "bert-with-two-masks": (
        "bert",
        lambda folder: word_list(folder, ["[MASK]"]),
        {"do_lower_case": False},
    ),
    "bert-with-a-new-vocabulary": ("bert", new_vocabulary, None),
    "distilbert": ("distilbert", word_list, {"do_lower_case": False}),
    "roberta": ("roberta", roberta, None),
    "roberta-with-prefix-space": ("roberta", roberta, {"add_prefix_space": True}),
    "roberta-with-vocab-and-merges": ("roberta", vocab_and_merges, None),
    # Transformers looks for Mistral's pattern in vocabularies of over 100,000 tokens.
    "xlm-roberta": ("xlm-roberta", lambda folder: unigram(folder, fillers=100_000), None),
    "camembert": (
        "camembert",
        lambda folder: unigram(folder, CAMEMBERT),
        {"additional_special_tokens": ["<s>NOTUSED", "</s>NOTUSED"]},
    ),
    "modernbert": (
        "modernbert",
        modernbert,
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
        }
        | BERT_ROLES,
    ),
}

# The versions read these sources differently. Their exports behave as in version 4 in both.
AS_IN_TRANSFORMERS_4 = {
    # Version 5 takes BERT's class, whose token types DistilBERT has no use for.
    "distilbert": ["class", "pair"],
    # Version 5 leaves the space before `<mask>` as a token, which the model never saw.
    "roberta-with-vocab-and-merges": ["prompt"],
}


def save_source(folder, model_type, write_vocabulary, settings):
    folder.mkdir()
    write_vocabulary(folder)
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    config = transformers.AutoConfig.for_model(
        model_type,
        hidden_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=66,
        **{"hidden_dim" if model_type == "distilbert" else "intermediate_size": 4},
    )
    if model_type in ("roberta", "xlm-roberta", "camembert"):
        config.type_vocab_size = 1
    config.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    config.vocab_size = max(tokenizer.get_vocab().values()) + 1
    config.pad_token_id = tokenizer.pad_token_id
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """For each source, a folder with it, with shards of `LINES`, and with its export."""
    folders = {name: tmp_path_factory.mktemp(name) for name in SOURCES}
    for name, folder in folders.items():
        source, shards = folder / "source", folder / "shards"
        save_source(source, *SOURCES[name])
        text = write_lines(folder / "text.txt", LINES)
        write_shards(text, source, shards, packing="pad", max_seq_length=64)
        one_row = {"max_steps": 1, "per_device_train_batch_size": 1}
        pretrain(shards, folder / "export", model_name_or_path=source, **one_row)
    return folders


@pytest.fixture(scope="session")
def describe_in_4(folders):
    paths = [folder / name for folder in folders.values() for name in ("source", "export")]
    described = in_transformers_4(describe_tokenizers, paths, USE_TORCH="0")
    return lambda folder: described[str(folder)]


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("name", SOURCES)
def test_an_export_tokenizes_as_its_source_does(folders, describe_in_4, name, version):
    described = {4: describe_in_4, 5: describe}[version]
    source, export = (described(folders[name] / own) for own in ("source", "export"))
    if version == 5 and name in AS_IN_TRANSFORMERS_4:
        older = describe_in_4(folders[name] / "source")
        for options, behaviour in source.items():
            behaviour |= {key: older[options][key] for key in AS_IN_TRANSFORMERS_4[name]}
            behaviour["class"] = behaviour["class"].removesuffix("Fast")
    assert export == source
    assert unmasked_rows(folders[name] / "shards") == source["default"]["lines"]
    assert not export["default"]["is_taken_for_mistral"]


@pytest.mark.parametrize("version", [4, 5])
def test_a_new_vocabulary_composes_and_lowercases_turkish(folders, describe_in_4, version):
    export = folders["bert-with-a-new-vocabulary"] / "export"
    ids = {4: describe_in_4, 5: describe}[version](export)["default"]["lines"][1]
    tokens = (export / "vocab.txt").read_text().splitlines()
    words = [tokens[id] for id in ids if tokens[id] not in BERT]
    assert words[:4] == ["ırmak", "için", "café", "café"]


@pytest.mark.parametrize("name", SOURCES)
def test_an_export_lists_its_special_tokens_for_other_libraries(folders, name):
    listed = json.loads((folders[name] / "export/special_tokens_map.json").read_text())
    listed.pop("additional_special_tokens", None)
    spellings = {
        key: own if isinstance(own, str) else own["content"] for key, own in listed.items()
    }
    source = transformers.AutoTokenizer.from_pretrained(folders[name] / "source")
    assert spellings == source.special_tokens_map
