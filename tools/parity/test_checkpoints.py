"""Models move between us and Transformers, in both directions, with the same predictions."""

import json
import subprocess

import pytest
import torch
from bench.commands import BIN, CommandError, logged, pretrain, run, write_shards
from labelled import fixture_lines, write_lines
from reference import GOOGLE_MODELS, assert_same_fill_mask, mean_loss, random_model
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertForPreTraining, BertModel

TEXTS = ["The capital of France is {}.", "A {} works in the {}, of course."]


def load_whole(folder):
    model, report = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model


def assert_same_answers(name, model):
    ours, theirs = assert_same_fill_mask(name, TEXTS, 1e-4, model)
    assert ours[0][0]["sequence"] == theirs[0][0]["sequence"]


def prep_and_train(*variables):
    command = [BIN / "bertsmith", *variables, "prep", "train"]
    subprocess.run(command, check=True, stdout=subprocess.PIPE)


@pytest.mark.large
def test_the_default_recipe_on_europarl(data, tmp_path):
    prep_and_train(f"corpus={data}/corpora/europarl-en.txt", f"out={tmp_path}")
    results = json.loads((tmp_path / "model/eval_results.json").read_text())
    assert results["eval_loss"] <= results["unigram_loss"] - 1.0
    model = load_whole(tmp_path / "model")
    assert mean_loss(model, tmp_path / "shards/validation") == pytest.approx(
        results["eval_loss"], abs=1e-4
    )
    assert_same_answers(tmp_path / "model", model)


def test_the_scratch_recipe_keeps_romanian_diacritics(data, tmp_path):
    prep_and_train("recipe=scratch", f"corpus={data}/corpora/romanian-rrt.txt", f"out={tmp_path}")
    load_whole(tmp_path / "model")
    tokenizer, text = AutoTokenizer.from_pretrained(tmp_path / "model"), "În țară și în oraș"
    assert tokenizer.decode(tokenizer(text)["input_ids"], skip_special_tokens=True) == text


def test_a_new_model_and_its_events(shards, tmp_path):
    folder = shards()
    for steps in (20, 40):
        report = pretrain(folder, tmp_path, eval_data=folder, logging_steps=5, max_steps=steps)
    for saved in (tmp_path, tmp_path / "checkpoint-40"):
        assert mean_loss(load_whole(saved), folder) == pytest.approx(report["eval_loss"], abs=1e-4)
    assert_same_answers(tmp_path, load_whole(tmp_path))

    events = EventAccumulator(str(tmp_path / "runs")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == list(range(5, 41, 5))
    for tag, column in [("train/loss", "loss"), ("eval/loss", "eval_loss")]:
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(
            logged(tmp_path, column)
        )


@pytest.mark.parametrize("name", GOOGLE_MODELS)
def test_googles_models(tmp_path, name):
    model, tokenizer = load_whole(name), AutoTokenizer.from_pretrained(name)
    assert_same_answers(name, model)

    sentence = "Învățăm limba română, naïvely."
    [ours] = run("burn-bert-mlm score", sentence, model_name_or_path=name)
    ids = tokenizer(sentence, return_tensors="pt")["input_ids"][0]
    hidden = torch.eye(len(ids), dtype=torch.bool)[1:-1]
    with torch.no_grad():
        logits = model(torch.where(hidden, tokenizer.mask_token_id, ids)).logits[hidden]
    expected = logits.log_softmax(1).gather(1, ids[1:-1, None]).flatten().tolist()
    assert [token["log_probability"] for token in ours["tokens"]] == pytest.approx(
        expected, abs=1e-4
    )
    assert ours["log_likelihood"] == pytest.approx(sum(expected), abs=1e-3)

    text = write_lines(tmp_path / "text.txt", fixture_lines("corpus.txt", 30))
    write_shards(text, name, tmp_path / "shards")
    report = run("burn-bert-mlm eval", model_name_or_path=name, eval_data=tmp_path / "shards")
    assert report["eval_loss"] == pytest.approx(mean_loss(model, tmp_path / "shards"), abs=1e-4)


@pytest.mark.parametrize(
    "form", ["gamma", "bare", "decoder", "float16", "bfloat16", "bin", "old-bin"]
)
def test_other_forms_of_a_checkpoint(shards, vocab, tmp_path, form):
    model, path, folder = random_model(vocab, tmp_path), tmp_path / "model.safetensors", shards()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    if form == "gamma":
        tensors = {
            n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
            for n, t in tensors.items()
        }
    elif form == "bare":
        tensors = {name.removeprefix("bert."): tensor for name, tensor in tensors.items()}
    elif form == "decoder":
        tensors["cls.predictions.decoder.weight"] = tensors.pop(
            "bert.embeddings.word_embeddings.weight"
        )
        tensors["cls.predictions.decoder.bias"] = tensors["cls.predictions.bias"].clone()
    elif "float" in form:
        tensors = {name: tensor.to(getattr(torch, form)) for name, tensor in tensors.items()}
        model = model.to(getattr(torch, form)).float()
    path.unlink()
    if "bin" in form:
        torch.save(
            model.state_dict(),
            tmp_path / "pytorch_model.bin",
            _use_new_zipfile_serialization=form == "bin",
        )
    else:
        save_file(tensors, path)
    report = run("burn-bert-mlm eval", model_name_or_path=tmp_path, eval_data=folder)
    assert report["eval_loss"] == pytest.approx(mean_loss(model, folder), abs=1e-5)


def test_a_checkpoint_without_a_head_is_refused(vocab, tmp_path):
    random_model(vocab, tmp_path, BertModel)
    with pytest.raises(CommandError, match="no masked language model"):
        run("burn-bert-mlm fill-mask", "a [MASK]", model_name_or_path=tmp_path)


def continue_unchanged(start, folder, output, **flags):
    """One step at a rate of 0, so that the export must have the weights of `start`."""
    pretrain(folder, output, model_name_or_path=start, max_steps=1, learning_rate=0, **flags)


def test_continuing_keeps_the_pooler_and_grows_the_embeddings(shards, text, vocab, tmp_path):
    start = random_model(vocab, tmp_path / "start", BertForPreTraining).state_dict()
    extended = tmp_path / "vocab"
    run("vocab-train", text, extend=tmp_path / "start", output_dir=extended, vocab_size=311)
    continue_unchanged(tmp_path / "start", shards(tokenizer=extended), tmp_path / "out")
    model, report = BertForPreTraining.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not report["missing_keys"]
    for name in ("bert.pooler.dense.weight", "cls.seq_relationship.bias"):
        assert torch.equal(model.state_dict()[name], start[name])

    old, new = (AutoTokenizer.from_pretrained(tmp_path / name) for name in ("start", "out"))
    table, before = (
        state["bert.embeddings.word_embeddings.weight"] for state in (model.state_dict(), start)
    )
    assert len(table) == 311 and torch.equal(table[:301], before)
    for word, row in zip(new.convert_ids_to_tokens(range(301, 311)), table[301:], strict=True):
        pieces = old(word, add_special_tokens=False)["input_ids"]
        assert len(pieces) > 1
        torch.testing.assert_close(row, before[pieces].mean(0))


def test_an_embedding_model_gives_the_same_vectors_afterwards(shards, vocab, tmp_path):
    random_model(vocab, tmp_path / "encoder", BertModel)
    layers = [
        modules.Transformer(str(tmp_path / "encoder"), max_seq_length=12),
        modules.Pooling(51, "cls"),
        modules.Dense(51, 7),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=layers, prompts={"query": "the owl: "}, device="cpu")
    model.save(str(tmp_path / "start"), create_model_card=False)
    flags = {"allow_mlm_on_embedding_model": True}
    continue_unchanged(tmp_path / "start", shards(), tmp_path / "out", **flags)
    texts = ["a cat", "the owl lives in the forest " * 5]
    for saved in ("out", "out/checkpoint-1"):
        ours = SentenceTransformer(str(tmp_path / saved), device="cpu")
        torch.testing.assert_close(ours.encode_query(texts), model.encode_query(texts))


def nested(weights):
    renamed = {
        k.replace("intermediate.dense.", "intermediate.dense_act."): v for k, v in weights.items()
    }
    state = {0: {"exp_avg": torch.zeros(3), "step": torch.tensor(1, dtype=torch.int32)}}
    return {"model": renamed, "optimizer": {"state": state}, "epoch": 2}


LAYOUTS = {
    "nested": nested,
    "parallel": lambda weights: {f"module.{name}": own for name, own in weights.items()},
    "lightning": lambda weights: {"state_dict": {f"net.{k}": v for k, v in weights.items()}},
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "sharded"])
def test_other_training_codes_checkpoints(vocab, tmp_path, layout):
    model = random_model(vocab, tmp_path).eval()
    (tmp_path / "model.safetensors").unlink()
    if layout == "sharded":
        model.save_pretrained(tmp_path, max_shard_size="100KB")
        assert len(list(tmp_path.glob("*.safetensors"))) > 2
    else:
        torch.save(LAYOUTS[layout](model.state_dict()), tmp_path / "pytorch_model.bin")
    assert_same_answers(tmp_path, model)


def test_a_file_with_two_models_is_refused_by_their_names(vocab, tmp_path):
    weights = random_model(vocab, tmp_path).state_dict()
    torch.save({"student": weights, "teacher": weights}, tmp_path / "last.pt")
    with pytest.raises(CommandError, match="under student. and teacher."):
        run("burn-bert-mlm fill-mask", "[MASK]", model_name_or_path=tmp_path / "last.pt")
