"""RoBERTa, DistilBERT and ModernBERT, and BERT's other activations, against Transformers."""

import json

import labelled
import load_exports
import pytest
import torch
import transformers
from bench.commands import attempt, pretrain, run
from reference import (
    assert_same_fill_mask,
    batch,
    in_transformers_4,
    mean_loss,
    randomize_classifier,
    read_shards,
    save_with_noise,
)
from safetensors.torch import load_file
from test_finetuning import (
    assert_follows_transformers,
    assert_same_entities,
    assert_same_logits_and_gradients,
    finetune,
)
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

SIZES = {"hidden_size": 42, "num_hidden_layers": 3, "num_attention_heads": 3}
BERT = SIZES | {
    "intermediate_size": 77,
    "hidden_dropout_prob": 0,
    "attention_probs_dropout_prob": 0,
}
ROBERTA = BERT | {"max_position_embeddings": 45, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
DISTIL = SIZES | {"hidden_dim": 77, "dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
MODERN = SIZES | {"intermediate_size": 77, "local_attention": 8, "max_position_embeddings": 43}
MODERN_CLS = {
    "global_attn_every_n_layers": 2,
    "local_rope_theta": 50.0,
    "classifier_activation": "silu",
}
XLM_R = "FacebookAI/xlm-roberta-base"
DISTILBERT = "distilbert/distilbert-base-uncased"
MODERNBERT = "answerdotai/ModernBERT-base"
# The model type, the published model whose tokenizer is trimmed for it, and its config.
FAMILIES = {
    "roberta": ("roberta", "FacebookAI/roberta-base", ROBERTA | {"hidden_act": "gelu_new"}),
    "xlm-r": ("xlm-roberta", XLM_R, ROBERTA),
    "camembert": ("camembert", XLM_R, ROBERTA | {"hidden_act": "silu"}),
    "distilbert": ("distilbert", DISTILBERT, DISTIL),
    "modernbert": ("modernbert", MODERNBERT, MODERN | {"classifier_pooling": "mean"}),
    "modernbert-cls": ("modernbert", MODERNBERT, MODERN | MODERN_CLS),
    "bert-relu": ("bert", DISTILBERT, BERT | {"hidden_act": "relu"}),
}
MAIN = ["roberta", "distilbert", "modernbert"]


@pytest.fixture(scope="session")
def start(text, tmp_path_factory):
    """Saves a random model of a family into a folder, with a small tokenizer of its kind."""
    tokenizers = tmp_path_factory.mktemp("tokenizers")

    def save(family, folder, kind=AutoModelForMaskedLM):
        model_type, name, settings = FAMILIES[family]
        if not (tokenizers / name).exists():
            run("vocab-train", text, trim=name, output_dir=tokenizers / name)
        tokenizer = AutoTokenizer.from_pretrained(tokenizers / name)
        ids = {
            f"{role}_token_id": getattr(tokenizer, f"{role}_token_id")
            for role in ("pad", "cls", "sep")
        }
        ids |= {"bos_token_id": ids["cls_token_id"], "eos_token_id": ids["sep_token_id"]}
        torch.manual_seed(0)
        config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **settings, **ids)
        if model_type != "bert":
            inputs = ["input_ids", "attention_mask"]
            tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = inputs
        return save_with_noise(kind.from_config(config), tokenizer, folder)

    return save


@pytest.mark.parametrize("packing", ["documents", "concat"])
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients(start, shards, tmp_path, family, packing):
    model, folder = start(family, tmp_path), shards(tokenizer=tmp_path, packing=packing)
    inputs = batch(read_shards(folder), slice(7))
    assert inputs["input_ids"].shape[1] > 2 * MODERN["local_attention"]
    output = model(**inputs)
    output.loss.backward()
    # The tied decoder has our gradients under the names of its embeddings and its own bias.
    named = model.named_parameters(remove_duplicate=False)
    tied = ("decoder.weight", ".decoder.bias", "vocab_projector.weight")
    expected = {name: parameter.grad for name, parameter in named if not name.endswith(tied)}
    expected["logits"] = output.logits[inputs["labels"] != -100].detach()
    for plain in (False, True):
        run("bertsmith-dev probe", tmp_path, folder, tmp_path / "probe", rows=7, plain=plain)
        torch.testing.assert_close(load_file(tmp_path / "probe"), expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("kind", ["pairs", "values", "words"])
@pytest.mark.parametrize("family", [*MAIN, "modernbert-cls"])
def test_the_classifiers_logits_and_gradients(start, tmp_path, family, kind):
    start(family, tmp_path / "start")
    assert_same_logits_and_gradients(tmp_path / "start", tmp_path, kind, 1e-4)


@pytest.mark.parametrize("kind", ["pairs", "words"])
@pytest.mark.parametrize("family", [*MAIN, "xlm-r"])
def test_ten_steps_of_finetuning(start, tmp_path, family, kind):
    start(family, tmp_path / "start")
    assert_follows_transformers(tmp_path / "start", tmp_path, kind)


def test_a_byte_level_tagger_gives_the_pipelines_entities(start, tmp_path):
    start("roberta", tmp_path / "start")
    files, _, validation = labelled.write(tmp_path, "words", 200, 20)
    finetune(tmp_path / "start", tmp_path / "ours", "words", max_steps=60, **files)
    assert_same_entities(tmp_path / "ours", [" ".join(row["tokens"]) for row in validation])


@pytest.mark.parametrize("family", ["roberta", "xlm-r", "modernbert"])
def test_pair_shards_follow_the_tokenizers_template(start, tmp_path, family):
    start(family, tmp_path)
    pairs = labelled.relevance_shards(tmp_path / "out", tmp_path, ["the owl\tlives here\t1"], 128)
    [row] = run("hdf5-loader dump", pairs)
    expected = AutoTokenizer.from_pretrained(tmp_path)("the owl", "lives here")["input_ids"]
    expected.append(AutoConfig.from_pretrained(tmp_path).pad_token_id)
    assert row["input_ids"][: len(expected)] == expected
    assert not any(row["token_type_ids"])


def train(start, folder, output, **flags):
    return pretrain(
        folder, output, model_name_or_path=start, eval_data=folder, max_steps=2, **flags
    )


def test_transformers_4_and_5_load_every_export(start, shards, tmp_path):
    files, *_ = labelled.write(tmp_path, "words", 12, 5)
    exports = [tmp_path / "new"]
    pretrain(shards(), tmp_path / "new", model_type="modernbert", max_steps=2)
    for family in FAMILIES:
        folder, pairs, out = (tmp_path / family / name for name in ("start", "pairs", "continued"))
        model = start(family, folder)
        labelled.relevance_shards(pairs, folder)
        train(folder, [shards(tokenizer=folder), pairs], out, no_shuffle=True)
        assert AutoConfig.from_pretrained(out).architectures == [type(model).__name__]
        train(folder, shards(), out.with_name("swapped"), swap_vocabulary=True)
        finetune(folder, out.with_name("tagger"), "words", max_steps=1, **files)
        exports += [out, out / "relevance", out.with_name("swapped"), out.with_name("tagger")]

    older = in_transformers_4(load_exports, exports, TORCHDYNAMO_DISABLE="1")
    for folder, logits in zip(exports, older, strict=True):
        assert logits == pytest.approx(load_exports.logits(folder), abs=1e-4), folder


@pytest.mark.parametrize("family", [*MAIN, "xlm-r"])
def test_a_swapped_vocabulary_gives_transformers_loss_and_keeps_what_the_model_knew(
    start, shards, tmp_path, family
):
    old, out = start(family, tmp_path / "start"), tmp_path / "out"
    assert_same_fill_mask(tmp_path / "start", ["the owl lives in the {}."], 1e-6)
    report = train(tmp_path / "start", shards(), out, swap_vocabulary=True, learning_rate=0)
    new = AutoModelForMaskedLM.from_pretrained(out)
    assert report["eval_loss"] == pytest.approx(mean_loss(new, shards()), abs=1e-5)

    def states(model, folder):
        # The first word has a space before it, as most words have.
        inputs = AutoTokenizer.from_pretrained(folder)(" the in the", return_tensors="pt")
        return model.base_model(inputs["input_ids"]).last_hidden_state

    torch.testing.assert_close(states(new, out), states(old, tmp_path / "start"))


def test_distilbert_with_sinusoidal_positions_uses_the_stored_ones(start, shards, tmp_path):
    start("distilbert", tmp_path / "start")
    config = AutoConfig.from_pretrained(tmp_path / "start", sinusoidal_pos_embds=True)
    config.save_pretrained(tmp_path / "start")
    folder = shards(tokenizer=tmp_path / "start")
    report = train(tmp_path / "start", folder, tmp_path / "out", precision="f32")
    for name, ours in [("start", report["before"]), ("out", report)]:
        model = AutoModelForMaskedLM.from_pretrained(tmp_path / name)
        assert model.config.sinusoidal_pos_embds
        assert model.distilbert.embeddings.position_embeddings.weight.requires_grad
        assert ours["eval_loss"] == pytest.approx(mean_loss(model, folder), abs=1e-5)


@pytest.mark.parametrize(("family", "labels"), [*((family, 1) for family in MAIN), ("xlm-r", 2)])
def test_a_cross_encoder_goes_on_from_its_own_head(start, tmp_path, family, labels):
    start(family, tmp_path / "start")
    model = AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "start", num_labels=labels
    )
    randomize_classifier(model).save_pretrained(tmp_path / "start")
    rows = [
        ("the owl", "lives here", 1),
        ("the cat", "is in the river", 0),
        ("where", "in the forest", 1),
    ]
    lines = ["\t".join(map(str, row)) for row in rows]
    labelled.relevance_shards(tmp_path / "pairs", tmp_path / "start", lines)
    flags = {"learning_rate": 0, "precision": "f32"}
    report = train(tmp_path / "start", tmp_path / "pairs", tmp_path / "out", **flags)

    queries, passages, answers = map(list, zip(*rows, strict=True))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "start")
    inputs = tokenizer(queries, passages, padding=True, return_tensors="pt")
    logits = model(**inputs).logits
    expected = logits.sigmoid()[:, 0] if labels == 1 else logits.softmax(1)[:, 1]
    loss = torch.nn.functional.binary_cross_entropy(expected, torch.tensor(answers).float())
    assert report["before"]["eval_loss"] == pytest.approx(loss.item(), abs=1e-4)
    exported = AutoModelForSequenceClassification.from_pretrained(tmp_path / "out/relevance")
    torch.testing.assert_close(exported(**inputs).logits.sigmoid()[:, 0], expected)


def test_a_model_without_a_head_gets_one_only_to_be_trained(start, shards, tmp_path):
    start("modernbert", tmp_path / "bare", transformers.AutoModel)
    using, folder = {"model_name_or_path": tmp_path / "bare"}, shards(tokenizer=tmp_path / "bare")
    refused = attempt("burn-bert-mlm fill-mask", "[MASK]", **using)
    data = {"train_data": folder, "eval_data": folder, "output_dir": tmp_path / "out"}
    trained = attempt("burn-bert-mlm train", max_steps=2, **using, **data)
    assert refused.returncode == 2 and "has no masked language model" in refused.stderr
    assert "a new one is trained" in trained.stderr
    loss = mean_loss(AutoModelForMaskedLM.from_pretrained(tmp_path / "out"), folder)
    assert json.loads(trained.stdout)["eval_loss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.large
@pytest.mark.parametrize("family", [*MAIN, "xlm-r"])
def test_the_published_base_models_fill_masks(family):
    # Longer than ModernBERT's window.
    story = "The tour went on through the old towns of the south, and every day was warm. " * 9
    assert_same_fill_mask(FAMILIES[family][1], [story + "The capital of France is {}."], 1e-4)
