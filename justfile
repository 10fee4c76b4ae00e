# Variables go before the commands: `just corpus=my.txt recipe=scratch prep train`.
# `_help` prints the next block, so each variable in it has a comment of one line.

# A file or folder of raw text, in place of the recipe's sources or the sample
corpus := ""
# The name of a recipe (default, auto, continue, adapt and others), or the path of a file
recipe := "default"
# 1 runs corpus-clean before the split
clean := ""
# A tokenizer to use instead of training one
tokenizer := ""
# A pretrained model to continue
model := ""
# 1 takes each entry of the corpus folder as a source of its own
mixture := if file_stem(config) =~ '^mixture' { "1" } else { "" }
# Processes to train in, or auto for one on each card
ranks := "1"
# 1 builds with MPI, for several machines, and starts the ranks with mpirun
mpi := ""
# cuda, wgpu or none; by default cuda if there is an NVIDIA card
gpu := found_gpu
# How long to train, in place of the recipe's length
hours := ""
# Ends the run that is under way in this many more steps
finish := ""
# After a divergence: the learning rate at which to go on from the last good checkpoint
recover := ""
# 1 starts the training again
overwrite := ""
# For compare: a file of minimal pairs
pairs := ""
# For compare: a folder of labelled tasks
tasks := ""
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
# The wheel and the archive have the tools, and no source.
is_built := if path_exists(root / "Cargo.toml") == "true" { "false" } else { "true" }
bin := if is_built == "true" { root / "bin" } else { target / "release" }
found_gpu := `nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null && echo cuda || echo none`
# Where `gpu` cannot choose the build, it chooses the device.
device := if is_built == "false" { "" } else if gpu == found_gpu { "" } else { replace(gpu, "none", "cpu") }
PATH := bin + ":" + env("PATH")
config := if recipe =~ '^[\w-]+$' { root / "tools/recipes" / recipe + ".toml" } else { recipe }
yes := '^(1|true|yes)$'
sample := root / if mixture =~ yes { "fixtures/mixture" } else { "fixtures/corpus.txt" }
mixture_flag := if mixture =~ yes { " --mixture" } else { "" }
clean_flag := if clean =~ yes { " --clean" } else { "" }
mpi_flag := if mpi =~ yes { " --mpi" } else { "" }
overwrite_flag := if overwrite =~ yes { " --overwrite" } else { "" }
# Runs one step's tool on every source.
step := 'recipe-step --config="$config" --corpus="$corpus" --default-corpus="$sample" --out="$out"' + \
    ' --hours="$hours" --gpu="$gpu" --device="$device" --finish="$finish" --recover="$recover"' + \
    ' --tokenizer="$tokenizer" --model="$model" --ranks="$ranks"' + mixture_flag + clean_flag + mpi_flag + overwrite_flag
with_mpi := "--features=burn-bert-mlm/mpi"
with_cuda := "--features=bertsmith-dev/cuda"
with_gpu := if gpu =~ '^(none)?$' { "" } else if gpu == "cuda" { with_cuda } else if gpu == "wgpu" { "--features=burn-bert-mlm/wgpu --config=tools/wgpu.toml" } else { error("gpu must be cuda, wgpu or none") }
features := trim(if mpi =~ yes { with_gpu + " " + with_mpi } else { with_gpu })

[no-cd]
_help:
    @echo "Give any variables, and then the commands, as in: corpus=my.txt recipe=auto hours=8 prep train"
    @"$JUST" --justfile "$root/justfile" --list --unsorted --list-heading $'\nCommands:\n'
    @echo $'\nVariables:'
    @awk '/^set /{exit} /^#/{about=$0} /^[a-z]+ :=/{printf "    %-10s %s\n", $1, about}' "$root/justfile"
    @echo $'\n'"The manual starts at $root/docs/README.md"

# Build the tools into target/release/, in a checkout
build: (_build features)

_build flags:
    @$is_built || [[ $flags != *cuda* ]] || echo "Building for CUDA; gpu=none builds for the CPU alone" >&2
    @$is_built || cargo build --release --locked --workspace $flags

# Split the corpus, train and check a vocabulary, and write the shards
[no-cd, no-exit-message]
prep: build
    @{{ step }} recipe
    @{{ step }} clean
    @{{ step }} split
    @{{ step }} vocabulary
    @{{ step }} check
    @{{ step }} shards

# Say what training would cost in time, memory and disk, after prep
[no-cd, no-exit-message]
dry-run: build
    @{{ step }} dry-run

# Train or resume, evaluate, and fill a few masks in held-out text
[no-cd, no-exit-message]
train: build
    @{{ step }} train
    @{{ step }} examples

# Measure the trained model beside its base model, any others, and random weights
[no-cd, no-exit-message]
compare *others: build
    @{{ step }} --pairs="$pairs" --tasks="$tasks" -- compare "$@"

# Print the recipe's file, to start one of your own from it
[no-cd, no-exit-message]
show-recipe:
    @cat -- "$config"

# Run each tool alone on the fixtures, with the commands of tools/ci-example.yml
check: build
    #!/usr/bin/env bash
    set -euo pipefail
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    sed -n 's/^ *command: //p' tools/ci-example.yml | while read -r command; do
        echo "+ $command"
        data=fixtures/formats/1 out=$scratch/${command%% *} bash -c "$command" </dev/null
    done
