"""h5py reads our shards as the format says, and we read others' shards as h5py does."""

import json
import math
import shutil

import h5py
import numpy as np
import pytest
from bench.commands import CommandError, attempt, pretrain, run, write_shards
from bench.harness import GOOGLE
from reference import plain_labels, read_shards
from transformers import AutoTokenizer

NEW_MODEL = {"hidden_size": 16, "init": "normal"}


def assert_dump_equals(folder, features):
    rows = run("hdf5-loader dump", folder, no_shuffle=True)
    assert set(rows[0]) == {"position", *features}
    for name, expected in features.items():
        np.testing.assert_array_equal([row[name] for row in rows], expected, err_msg=name)
    assert run("hdf5-loader verify", folder)["rows"] == len(rows)


def assert_trains(folder, tokenizer, tmp_path):
    flags = NEW_MODEL | {"eval_data": folder, "tokenizer": tokenizer, "max_steps": 3}
    for masking in ("stored", "dynamic"):
        report = pretrain(folder, tmp_path / masking, masking=masking, **flags)
        size = json.loads((tmp_path / masking / "config.json").read_text())["vocab_size"]
        assert report["global_step"] == 3
        assert report["eval_loss"] == pytest.approx(math.log(size), abs=0.5)


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("no_gather", [False, True])
@pytest.mark.parametrize("packing", ["documents", "concat", "pad"])
def test_our_shards(shards, text, vocab, packing, no_gather, compression):
    folder = shards(packing=packing, no_gather=no_gather, compression=compression)
    params, features = json.loads((folder / "data_params.json").read_text()), read_shards(folder)
    rows, mask, labels = len(features["labels"]), features["attention_mask"], plain_labels(features)
    with h5py.File(folder / "shard-00000.h5") as file:
        assert list(file) == ["data", "labels"] and dict(file.attrs) == {"n_examples": rows}
        assert file.attrs["n_examples"].dtype == "<i8"
        assert file["data"].shape == (rows, 4 if packing == "documents" else 2, 40)
        assert file["labels"].shape == ((rows, 1, 40) if no_gather else (rows, 3, 6))
        assert file["data"].dtype == file["labels"].dtype == "<i4"
        assert (file["data"].compression or "none") == compression
    assert params["dataset"] == {
        "training_objective": "mlm",
        "mlm_with_gather": not no_gather,
        "use_vsl": packing == "documents",
        "mlm_fraction": 0.15,
        "ignore_index": -100,
    }
    counters = params["post-process"]
    assert set(params["features"]) == set(features)
    assert (counters["n_examples"], counters["non_pad_tokens"]) == (rows, mask.sum())
    assert counters["num_masked_tokens"] == counters["loss_valid_tokens"] == (labels != -100).sum()
    if not no_gather:
        unused = features["masked_lm_mask"] == 0
        assert (features["labels"][unused] == -100).all()
        assert not features["masked_lm_positions"][unused].any()
        assert (np.diff(features["masked_lm_positions"]) > 0)[~unused[:, 1:]].all()

    restored = np.where(labels == -100, features["input_ids"], labels)[mask == 1]
    documents = [part.tolist() for part in np.split(restored, np.flatnonzero(restored == 2)[1:])]
    expected = AutoTokenizer.from_pretrained(vocab)(text.read_text().splitlines())["input_ids"]
    assert sorted(documents) == sorted(expected)
    if packing == "documents":
        positions = [at for document in documents for at in range(len(document))]
        spans = [at for document in documents for at in reversed(range(len(document)))]
        for name, values in [("position_ids", positions), ("attention_span", spans)]:
            assert features[name][mask == 1].tolist() == values
            assert not features[name][mask == 0].any()
    assert_dump_equals(folder, features)


def test_documents_fill_the_rows_of_europarl(data, tmp_path):
    write_shards(data / "corpora/europarl-en.txt", GOOGLE, tmp_path)
    assert read_shards(tmp_path)["attention_mask"].mean() >= 0.99


@pytest.mark.parametrize("release", ["2.3.1", "2.10.0"])
@pytest.mark.parametrize("layout", ["plain", "gather", "vsl", "vsl-gather", "shuffled"])
def test_cerebras_shards(data, tmp_path, release, layout):
    folder = data / "cerebras-written" / release / layout
    assert_dump_equals(folder, read_shards(folder))
    assert_trains(folder, GOOGLE, tmp_path)


def test_cerebras_corpus_format_is_refused(data):
    with pytest.raises(CommandError, match="corpus format"):
        run("hdf5-loader inspect", data / "cerebras-written/2.10.0/corpus")


def rewrite(source, folder, change=lambda data, labels: None, flags=None, **storage):
    """A copy of our shards as another writer would store them."""
    with h5py.File(source / "shard-00000.h5") as file:
        data, labels = file["data"][:], file["labels"][:]
    change(data, labels)
    with h5py.File(folder / "b.h5", "w") as file:
        file.create_dataset("data", data=data, **storage)
        file.create_dataset("labels", data=labels, **storage)
    params = json.loads((source / "data_params.json").read_text())
    params = {"dataset": params["dataset"] | (flags or {}), "processing": params["processing"]}
    (folder / "data_params.json").write_text(json.dumps(params))


@pytest.mark.parametrize(
    "storage",
    [
        {"dtype": ">i4"},
        {"dtype": "i8"},
        {"dtype": "i2"},
        {"chunks": (7, 2, 5), "compression": "gzip", "shuffle": True},
        {"chunks": (7, 3, 6), "compression": "gzip", "dtype": "i2"},
        {"chunks": (1, 2, 5)},
        {"chunks": (500, 5, 50), "maxshape": (None, None, None), "compression": "gzip"},
    ],
)
def test_other_storage(shards, tmp_path, storage):
    source = shards()
    rewrite(source, tmp_path, **storage)
    with h5py.File(tmp_path / "a.h5", "w") as empty:
        empty["data"], empty["labels"] = np.zeros((0, 4, 40), "i4"), np.zeros((0, 3, 6), "i4")
    assert_dump_equals(tmp_path, read_shards(source))


def test_chunks_of_many_rows(shards, vocab, tmp_path):
    """Shards of one shape must not be taken for each other, and unwritten chunks are zeros."""
    folder, source = tmp_path / "chunked", shards(packing="pad")
    folder.mkdir()
    rewrite(source, folder)
    with h5py.File(folder / "b.h5") as file:
        whole = {name: np.array_split(file[name][:], 2) for name in file}
    for half, shard in enumerate(["a.h5", "b.h5"]):
        with h5py.File(folder / shard, "w") as file:
            for name, halves in whole.items():
                values = halves[half]
                dataset = file.create_dataset(
                    name,
                    values.shape,
                    "i4",
                    chunks=(1000, 1, 2),
                    maxshape=(None, *values.shape[1:]),
                    compression="gzip",
                )
                used = np.flatnonzero(values.any(axis=(0, 1)))[-1] + 1
                dataset[:, :, :used] = values[:, :, :used]
            assert half or file["data"].id.get_num_chunks() < 40
    assert_dump_equals(folder, read_shards(source))
    assert run("hdf5-loader dump", folder) == run("hdf5-loader dump", source)

    flags = NEW_MODEL | {"train_data": folder, "tokenizer": vocab, "max_steps": 1}
    for no_shuffle in (False, True):
        output = tmp_path / str(no_shuffle)
        done = attempt("burn-bert-mlm train", output_dir=output, no_shuffle=no_shuffle, **flags)
        assert done.returncode == 0, done.stderr
        assert ("a.h5: its chunks span 1,000 rows" in done.stderr) != no_shuffle


def test_a_filter_that_hdf5_lacks_is_named(shards, tmp_path):
    rewrite(shards(), tmp_path, compression="lzf")
    with pytest.raises(CommandError, match="needs the filter 32000"):
        run("hdf5-loader verify", tmp_path)


def test_a_damaged_chunk_of_many_rows(shards, tmp_path):
    rewrite(shards(), tmp_path, chunks=(7, 2, 5), compression="gzip")
    with h5py.File(tmp_path / "b.h5") as file:
        chunk = file["data"].id.get_chunk_info_by_coord((7, 0, 5))
    stored = bytearray((tmp_path / "b.h5").read_bytes())
    stored[chunk.byte_offset + chunk.size - 1] ^= 1
    (tmp_path / "b.h5").write_bytes(stored)
    with pytest.raises(CommandError, match='b.h5: row 7 of "data" cannot be read'):
        run("hdf5-loader dump", tmp_path, no_shuffle=True)


def test_an_inverted_mask(shards, tmp_path):
    def invert(data, _):
        data[:, 1] = 1 - data[:, 1]

    source = shards()
    rewrite(source, tmp_path, invert, {"inverted_mask": True})
    assert_dump_equals(tmp_path, read_shards(source))
    rewrite(source, tmp_path, invert)
    with pytest.raises(CommandError, match="inverted_mask"):
        run("hdf5-loader dump", tmp_path)


@pytest.mark.parametrize(
    ("dataset", "place", "value", "message"),
    [
        (0, (5, 0, 3), 301, "row 5: the token id 301 is past the vocabulary"),
        (0, (5, 0, 3), -1, "row 5: the token id -1 is negative"),
        (0, (5, 1, 3), 0, "row 5: the attention mask"),
        (0, (5, 2, 0), 2**31 - 1, "row 5: attention_span and position_ids disagree"),
        (0, (5, 2, 0), -1, "row 5: attention_span and position_ids disagree"),
        (0, (5, 3, 1), 7, "row 5: attention_span and position_ids disagree"),
        (1, (5, 0, 0), 999, "row 5: the label 999 is past the vocabulary"),
        (1, (5, 1, 0), 40, "row 5: the target position 40 is past the row"),
        (1, (5, 2, 0), 2, "row 5: masked_lm_mask holds 2"),
    ],
)
def test_a_damaged_row(shards, vocab, tmp_path, dataset, place, value, message):
    rewrite(shards(), tmp_path, lambda *arrays: arrays[dataset].__setitem__(place, value))
    flags = {"train_data": tmp_path, "tokenizer": vocab, "output_dir": tmp_path / "model"}
    verified = attempt("hdf5-loader verify", tmp_path)
    for result, status in [(verified, 1), (attempt("burn-bert-mlm train", **flags), 2)]:
        assert result.returncode == status and f"b.h5: {message}" in result.stdout + result.stderr


def test_mixed_shapes_and_contradicting_flags(shards, tmp_path):
    for flag in ("mlm_with_gather", "use_vsl"):
        rewrite(shards(), tmp_path, flags={flag: False})
        with pytest.raises(CommandError, match=f"b.h5: .* {flag} false"):
            run("hdf5-loader inspect", tmp_path)
    rewrite(shards(), tmp_path)
    shutil.copy(shards(max_seq_length=41) / "shard-00000.h5", tmp_path / "c.h5")
    with pytest.raises(CommandError, match="c.h5: .* 41 tokens .*b.h5 .* 40 tokens"):
        run("hdf5-loader inspect", tmp_path)


@pytest.mark.parametrize("kind", ["nvidia", "mlperf", "mlperf-variable"])
def test_sentence_pair_layouts(vocab, tmp_path, kind):
    chance, rows = np.random.default_rng(0), 50
    width, slots = (512, 76) if kind == "mlperf-variable" else (24, 5)
    lengths, counts = chance.integers(8, 25, rows), chance.integers(1, 6, rows)
    mask, used = np.arange(width) < lengths[:, None], np.arange(slots) < counts[:, None]
    stored = {
        "input_ids": chance.integers(5, 301, mask.shape) * mask,
        "input_mask": mask,
        "segment_ids": (np.arange(width) >= lengths[:, None] // 2) * mask,
        "masked_lm_positions": (np.arange(slots) + chance.integers(1, 3, (rows, 1))) * used,
        "masked_lm_ids": chance.integers(5, 301, used.shape) * used,
        "next_sentence_labels": chance.integers(0, 2, rows),
    }
    folder = tmp_path / "shards"
    folder.mkdir()
    with h5py.File(folder / "part_0.hdf5", "w") as file:
        for name, values in stored.items():
            is_wide = name == "input_ids" or name.startswith("masked")
            dtype = ("i4" if kind == "nvidia" else "i2") if is_wide else "i1"
            if kind != "mlperf-variable" or values.ndim == 1:
                file.create_dataset(
                    name, data=values, dtype=dtype, compression="gzip" if kind == "nvidia" else None
                )
            elif name != "input_mask":
                ragged = file.create_dataset(name, (rows,), h5py.vlen_dtype(np.dtype(dtype)))
                for row, length in enumerate(counts if name.startswith("masked") else lengths):
                    ragged[row] = values[row, :length]
    features = {
        "input_ids": stored["input_ids"],
        "attention_mask": mask,
        "token_type_ids": stored["segment_ids"],
        "labels": np.where(used, stored["masked_lm_ids"], -100),
        "masked_lm_positions": stored["masked_lm_positions"],
        "masked_lm_mask": used,
        "next_sentence_label": stored["next_sentence_labels"][:, None],
    }
    assert_dump_equals(folder, features)
    assert_trains(folder, vocab, tmp_path)


@pytest.mark.parametrize("unwritten", ["segment_ids", "next_sentence_labels", "input_ids"])
def test_rows_without_a_chunk(tmp_path, unwritten):
    rows = {
        "input_ids": [2, 4, 6, 3],
        "input_mask": [1, 1, 1, 1],
        "segment_ids": [0, 0, 1, 1],
        "masked_lm_positions": [1],
        "masked_lm_ids": [5],
        "next_sentence_labels": [1],
    }
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, row in rows.items():
            storage = {"chunks": (1, len(row)), "compression": "gzip"}
            dataset = file.create_dataset(name, (3, len(row)), "i4", **storage)
            dataset[: 1 if name == unwritten else 3] = row
        expected = [file[name][:].tolist() for name in ("segment_ids", "next_sentence_labels")]
    if unwritten == "input_ids":
        with pytest.raises(CommandError, match='row 1 of "input_ids" cannot be read'):
            run("hdf5-loader dump", tmp_path, no_shuffle=True)
        return
    found = run("hdf5-loader dump", tmp_path, no_shuffle=True)
    names = ("token_type_ids", "next_sentence_label")
    assert [[row[name] for row in found] for name in names] == expected
