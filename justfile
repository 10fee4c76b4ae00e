# Variables go before the recipes: `just corpus=my.txt recipe=scratch prep train`.

# A file or folder of raw text
corpus := justfile_directory() / "fixtures/corpus.txt"
# The name of a file in tools/recipes/, or the path of one
recipe := "default"
# A tokenizer to use instead of training one
tokenizer := ""
# A pretrained model to continue
model := ""
# 1 starts the training again
overwrite := ""
# Where everything is written
out := "work"

# The values reach the shell through the environment, so they are never read as shell code.
set export
set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

root := justfile_directory()
target := env("CARGO_TARGET_DIR", root / "target")
PATH := target / "release" + ":" + env("PATH")
config := if recipe =~ '^[\w-]+$' { root / "tools/recipes" / recipe + ".toml" } else { recipe }

_list:
    @{{ quote(just_executable()) }} --list --unsorted

# Build the six tools into target/release/
build:
    @cargo build --release --locked --workspace

# Split the corpus, train and check a vocabulary, and write the shards
[no-cd]
prep: build
    #!/usr/bin/env bash
    set -euo pipefail
    corpus-split --config="$config" --output-dir="$out/split" -- "$corpus"
    tokenizer=${tokenizer:-$(shard-writer --config="$config" --recipe-value tokenizer)}
    if [ -z "$tokenizer$(vocab-train --config="$config" --recipe-value extend)" ]; then
        tokenizer=${model:-$(burn-bert-mlm --config="$config" --recipe-value model-name-or-path)}
    fi
    if [ -z "$tokenizer" ]; then
        tokenizer=$out/vocab
        vocab-train --config="$config" --output-dir="$tokenizer" -- "$out/split/train.txt"
    fi
    vocab-check --config="$config" --corpus="$out/split/validation.txt" -- "$tokenizer"
    for part in train validation; do
        shard-writer --config="$config" --tokenizer="$tokenizer" \
            --output-dir="$out/shards/$part" -- "$out/split/$part.txt"
    done

# Train or resume, evaluate, and fill a few masks in held-out text
[no-cd]
train: build
    #!/usr/bin/env bash
    set -euo pipefail
    case $overwrite in 1 | true | yes) ;; *) overwrite= ;; esac
    burn-bert-mlm train --config="$config" --output-dir="$out/model" \
        --train-data="$out/shards/train" --eval-data="$out/shards/validation" \
        ${model:+--model-name-or-path="$model"} ${overwrite:+--overwrite-output-dir}
    echo
    burn-bert-mlm fill-mask --model-name-or-path="$out/model" --top-k 3 \
        --examples-from="$out/shards/validation"

# Run the tests; they need neither Python nor the network
test *filters:
    cargo test --release --locked --workspace -- "$@"

# Compare with PyTorch, Transformers, tokenizers and h5py
parity *options: build _python
    "$target/python/bin/python" -m pytest tools/parity "$@"

# Measure beside the peers; name benchmarks to run only those
bench *names: build _python
    PYTHONPATH=tools "$target/python/bin/python" -m bench "$@"

# Check formatting, lints and types
lint: _python
    cargo fmt --check
    cargo clippy --locked --workspace --all-targets -- -D warnings
    "$target/python/bin/ruff" check
    "$target/python/bin/ruff" format --check
    "$target/python/bin/mypy"

# Write schemas/, the generated pages in docs/ and the default corpus again
generate: build
    bertsmith-dev generate .
    python3 fixtures/make_corpus.py > fixtures/corpus.txt

_python:
    #!/usr/bin/env bash
    set -euo pipefail
    venv=$target/python
    cmp -s tools/requirements.txt "$venv/requirements.txt" && exit
    echo "Installing the Python peers into $venv (several gigabytes)" >&2
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet uv
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" -r tools/requirements.txt
    cp tools/requirements.txt "$venv/"
