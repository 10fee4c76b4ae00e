# Variables go before the commands: `just corpus=my.txt recipe=scratch prep train`. The output folder
# remembers them. `tools/just` also takes every other setting of `bertsmith`, in any order.
# `_help` prints the next block, so each variable in it has a comment of one line.

# A file or folder of raw text, in place of the recipe's sources or the sample
corpus := remembered
# The name of a recipe (default, auto, continue, adapt and others), or the path of a file
recipe := remembered
# 1 runs corpus-clean before the split
clean := remembered
# A tokenizer to use instead of training one
tokenizer := remembered
# A pretrained model to continue
model := remembered
# A model to learn from
teacher := remembered
# 1 takes each entry of the corpus folder as a source of its own
mixture := remembered
# Processes to train in, or auto for one on each GPU
ranks := remembered
# 1 builds with MPI, for several machines, and starts the ranks with mpirun
mpi := remembered
# cuda, wgpu or none; by default cuda if there is an NVIDIA GPU
gpu := remembered
# How long to train, in place of the recipe's length
hours := remembered
# Ends the run that is under way in this many more steps
finish := remembered
# After a divergence: the learning rate at which to go on from the last good checkpoint
recover := remembered
# 1 starts the training again
overwrite := remembered
# For compare: a file of minimal pairs
pairs := remembered
# For compare: a folder of labelled tasks
tasks := remembered
# Where everything is written; by default work
out := remembered

# The values reach the shell through the environment, so they are never read as shell code.
set export
set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

import "tools/dev.just"

# The value of a variable that was not given. An empty value clears what the folder remembers.
remembered := "(remembered)"
# Runs `bertsmith` with the variables that were given.
run := '''
    given=()
    for name in corpus recipe clean tokenizer model teacher mixture ranks mpi gpu hours finish recover overwrite pairs tasks out; do
        [ "${!name}" = "$remembered" ] || given+=("$name=${!name}")
    done
    exec bertsmith ${given[@]+"${given[@]}"} '''

root := justfile_directory()
target := env("CARGO_TARGET_DIR", root / "target")
bin := target / "release"
PATH := bin + ":" + env("PATH")
found_gpu := `nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null && echo cuda || echo none`
gpu_build := if gpu =~ '^(\(remembered\)|auto|)$' { found_gpu } else { gpu }
with_mpi := "--features=burn-bert-mlm/mpi"
with_cuda := "--features=bertsmith-dev/cuda"
with_gpu := if gpu_build =~ '^(none|off|cpu)$' { "" } else if gpu_build == "cuda" { with_cuda } else if gpu_build == "wgpu" { "--features=burn-bert-mlm/wgpu --config=tools/wgpu.toml" } else { error("gpu must be cuda, wgpu or none") }
features := trim(if mpi =~ '^(?i)(1|true|yes|on)$' { with_gpu + " " + with_mpi } else { with_gpu })

[no-cd]
_help:
    @echo "Give any variables, and then the commands, as in: corpus=my.txt recipe=auto hours=8 prep train"
    @{{ quote(just_executable()) }} --justfile "$root/justfile" --list --unsorted --list-heading $'\nCommands:\n'
    @echo $'\nVariables:'
    @awk '/^set /{exit} /^#/{about=$0} /^[a-z]+ :=/{printf "    %-10s %s\n", $1, about}' "$root/justfile"
    @echo $'\n'"tools/just COMMAND --help lists all other settings. The manual starts at $root/docs/README.md"

# Build the tools into target/release/
build: (_build features)

_build flags:
    @[[ $flags != *cuda* ]] || echo "Building for CUDA; gpu=none builds for the CPU alone" >&2
    @cargo build --release --locked --workspace $flags

# Split the corpus, train and check a vocabulary, and write the shards
[no-cd, no-exit-message]
prep: build
    @{{ run }} prep

# Say what training would cost in time, memory and disk, after prep
[no-cd, no-exit-message]
dry-run: build
    @{{ run }} dry-run

# Train or resume, evaluate, and fill a few masks in held-out text
[no-cd, no-exit-message]
train: build
    @{{ run }} train

# Say what the output folder holds, how far a run is, and what to do next
[no-cd, no-exit-message]
status: build
    @{{ run }} status

# Measure the trained model beside its base model, any others, and random weights
[no-cd, no-exit-message]
compare *others: build
    @{{ run }} compare "$@"

# Make the model a classifier, regressor, tagger, embedding model or reranker
[no-cd, no-exit-message]
finetune *files: build
    @{{ run }} finetune "$@"

# Run the finetuned model on texts or a file
[no-cd, no-exit-message]
predict *texts: build
    @{{ run }} predict "$@"

# Give each text's vector under the embedding model
[no-cd, no-exit-message]
embed *texts: build
    @{{ run }} embed "$@"

# Suggest tokens for each [MASK]
[no-cd, no-exit-message]
fill-mask *texts: build
    @{{ run }} fill-mask "$@"

# Print the recipe's file, to start one of your own from it
[no-cd, no-exit-message]
show-recipe: build
    @{{ run }} show-recipe

# Run each tool alone on the fixtures, with the commands of tools/ci-example.yml
[no-cd, no-exit-message]
check: build
    @{{ run }} check
