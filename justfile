# Variables go before the recipes: `just corpus=my.txt recipe=scratch prep train`.

# A file or folder of raw text
corpus := root / if is_mixture == "" { "fixtures/corpus.txt" } else { "fixtures/mixture" }
# The name of a file in tools/recipes/, or the path of one
recipe := "default"
# A tokenizer to use instead of training one
tokenizer := ""
# A pretrained model to continue
model := ""
# 1 takes each entry of the corpus folder as a source of its own
mixture := if file_stem(config) =~ '^mixture' { "1" } else { "" }
# Processes to train in; more than 1 needs Open MPI
ranks := "1"
# cuda, wgpu or none: what to build for
gpu := `nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null && echo cuda || echo none`
# 1 starts the training again
overwrite := ""
# Where everything is written
out := "work"

# The values reach the shell through the environment, so they are never read as shell code.
set export
set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

import? "tools/dev.just"

JUST := just_executable()
root := justfile_directory()
target := env("CARGO_TARGET_DIR", root / "target")
# The archive of `just dist` has the tools, and no source.
is_archive := if path_exists(root / "Cargo.toml") == "true" { "false" } else { "true" }
bin := if is_archive == "true" { root / "bin" } else { target / "release" }
PATH := bin + ":" + env("PATH")
config := if recipe =~ '^[\w-]+$' { root / "tools/recipes" / recipe + ".toml" } else { recipe }
yes := '^(1|true|yes)$'
is_mixture := if mixture =~ yes { "1" } else { "" }
overwrite_flag := if overwrite =~ yes { "--overwrite-output-dir" } else { "" }
with_mpi := "--features=burn-bert-mlm/mpi"
with_gpu := if gpu =~ '^(none)?$' { "" } else if gpu =~ '^(cuda|wgpu)$' { "--features=burn-bert-mlm/" + gpu } else { error("gpu must be cuda, wgpu or none") }
features := trim(if ranks == "1" { with_gpu } else { with_gpu + " " + with_mpi })

_list:
    @"$JUST" --list --unsorted

# Build the six tools into target/release/
build: (_build features)

_build flags:
    @$is_archive || [[ $flags != *cuda* ]] || echo "Building for CUDA; gpu=none builds for the CPU alone" >&2
    @$is_archive || cargo build --release --locked --workspace $flags

# Split the corpus, train and check a vocabulary, and write the shards
[no-cd]
prep: build
    #!/usr/bin/env bash
    set -euo pipefail
    export LC_COLLATE=C
    sources=("$corpus") texts=() held_out=()
    if [ -n "$is_mixture" ] && [ -d "$corpus" ]; then sources=("${corpus%/}"/*); fi
    # Sets `name`, the subfolder of the source in $1, and `task`.
    identify() {
        name=${is_mixture:+/${1##*/}} task=mlm
        if [ -d "$1" ] && [[ ${name,,} =~ ^/(relevance|ranking) ]]; then task=${BASH_REMATCH[1]}; fi
    }
    rm -f -- "$out/shards/sources.txt"
    for source in "${sources[@]}"; do
        identify "$source"
        [ $task = mlm ] || continue
        corpus-split --config="$config" --output-dir="$out/split$name" -- "$source"
        texts+=("$out/split$name/train.txt") held_out=(--corpus="$out/split$name/validation.txt")
    done
    tokenizer=${tokenizer:-$(shard-writer --config="$config" --recipe-value tokenizer)}
    if [ -z "$tokenizer$(vocab-train --config="$config" --recipe-value extend)" ]; then
        tokenizer=${model:-$(burn-bert-mlm --config="$config" --recipe-value model-name-or-path)}
    fi
    if [ -z "$tokenizer" ]; then
        tokenizer=$out/vocab
        vocab-train --config="$config" --output-dir="$tokenizer" -- "${texts[@]}"
    fi
    vocab-check --config="$config" "${held_out[@]}" -- "$tokenizer"
    for source in "${sources[@]}"; do
        identify "$source"
        for part in train validation; do
            inputs=(-- "$out/split$name/$part.txt")
            [ $task = mlm ] || inputs=(--task=$task -- "$source/$part"*)
            shard-writer --config="$config" --tokenizer="$tokenizer" \
                --output-dir="$out/shards$name/$part" "${inputs[@]}"
        done
    done
    [ -z "$is_mixture" ] || printf '%s\n' "${sources[@]##*/}" > "$out/shards/sources.txt"

# Train or resume, evaluate, and fill a few masks in held-out text
[no-cd]
train: build
    #!/usr/bin/env bash
    set -euo pipefail
    names=("") data=() examples= launch=() threads=()
    [ ! -f "$out/shards/sources.txt" ] || mapfile -t names < "$out/shards/sources.txt"
    for name in "${names[@]}"; do
        shards=$out/shards${name:+/$name}
        data+=(--train-data="$shards/train" --eval-data="$shards/validation")
        [ ! -d "$out/split/$name" ] || examples=$shards/validation
    done
    if [ "$ranks" != 1 ]; then
        [[ $ranks =~ ^[1-9][0-9]*$ ]] || { echo "error: ranks must be a number above 0" >&2; exit 2; }
        launch=(mpirun -n "$ranks" --bind-to none --oversubscribe)
        [ "$(id -u)" != 0 ] || launch+=(--allow-run-as-root)
        each=$(burn-bert-mlm --config="$config" --recipe-value threads)
        threads=(--threads="${each:-$(($(nproc) > ranks ? $(nproc) / ranks : 1))}")
    fi
    "${launch[@]}" burn-bert-mlm train --config="$config" --output-dir="$out/model" "${data[@]}" \
        "${threads[@]}" ${model:+--model-name-or-path="$model"} $overwrite_flag
    [ -n "$examples" ] || exit 0
    echo
    burn-bert-mlm fill-mask --model-name-or-path="$out/model" --examples-from="$examples" \
        --top-k 3 --device cpu

# Run each tool alone on the fixtures, with the commands of tools/ci-example.yml
check: build
    #!/usr/bin/env bash
    set -euo pipefail
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mapfile -t commands < <(sed -n 's/^ *command: //p' tools/ci-example.yml)
    for command in "${commands[@]}"; do
        echo "+ $command"
        data=fixtures/formats/1 out=$scratch/${command%% *} bash -c "$command"
    done
