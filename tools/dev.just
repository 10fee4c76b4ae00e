# Working on bertsmith itself. The justfile imports this.

# The same build as under `gpu=cuda mpi=1`.
with_both := with_cuda + " " + with_mpi
# pytest takes a process for each core, up to four, since each loads PyTorch and whole models.
on_all_cores := "--numprocesses=auto --maxprocesses=4 --dist=worksteal"
stand_in := absolute_path(target / "cuda-stand-in")

# Run the tests; they need neither Python nor the network
test *filters:
    CUDA_VISIBLE_DEVICES= cargo test --release --locked --workspace $features -- "$@"

# Run the build with CUDA and MPI on a stand-in for a card, and compile its kernels with NVIDIA's NVRTC
test-cuda *options: (_build with_both) _python _stand_in
    @# A Hopper and a Turing at once, since the stand-in computes on one core.
    printf '%s\n' 90 75 | xargs --max-procs=2 --replace=%card% \
        env -u CUDA_VISIBLE_DEVICES -u CUDA_PATH -u CUDA_HOME -u CONDA_PREFIX STAND_IN_ARCHITECTURE=%card% \
        LD_LIBRARY_PATH="$stand_in/driver:$stand_in/nvrtc:$stand_in/cublas" \
        BERTSMITH_CACHE="$stand_in/nvrtc/cache/compute" BERTSMITH_NO_BUFFER_CACHE=1 \
        cargo test --release --locked --workspace $with_both --test twins
    OMP_NUM_THREADS=1 "$target/python/bin/python" -m pytest $on_all_cores tools/cuda-stand-in/tests "$@"

# Run the tests that the build with CUDA and MPI leaves out, without compiling burn again
test-without-features: (_build with_both)
    #!/usr/bin/env bash
    set -euo pipefail
    # Only the trainer is compiled again, unoptimized. It replaces the program in target/release/.
    trap 'cargo build --release --locked --workspace $with_both' EXIT
    cargo test --release --locked --workspace --features=bert-kernels/cuda \
        --config=profile.release.package.{bert-infer,bert-train,bert-tasks,burn-bert-mlm}.opt-level=0 \
        --test trainer ::a_build_without_

# Run those of its tests that compare with the CPU on a real NVIDIA card
test-card *options: (_build with_cuda) _python
    BERTSMITH_REAL_CARD=1 "$target/python/bin/python" -m pytest \
        tools/cuda-stand-in/tests/test_{commands,autocast}.py "$@"

# Train with Open MPI across network namespaces; it needs root
test-hosts *options: (_build with_mpi) _python
    "$target/python/bin/python" -m pytest tools/hosts "$@"

# Compare the wgpu kernels with the CPU's, on a card or on a software Vulkan device
test-gpu *filters:
    cargo build --locked --workspace --features=bertsmith-dev/wgpu
    cargo test --locked --workspace --features=bertsmith-dev/wgpu \
        --test twins -- "$@"
    cargo test --locked --workspace --features=bertsmith-dev/wgpu \
        --test trainer --test workspace -- devices:: counts::

# Compile for aarch64
check-arm:
    tools/arm check

# Package vocab-check with its libraries as for crates.io, lint it without the Hub, and the kernels without a GPU
check-packages:
    cargo package --locked --allow-dirty -p bertsmith-toolkit -p corpus-reader -p bertsmith-tokenizer -p vocab-check
    cargo clippy --locked -p vocab-check --no-default-features -- -D warnings
    cargo clippy --locked -p bert-kernels -- -D warnings

# Run the kernels' tests and a short `prep train` for aarch64, under qemu
test-arm:
    tools/arm test

# Compare with PyTorch, Transformers, tokenizers and h5py
parity *options: build _python
    CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 "$target/python/bin/python" -m pytest $on_all_cores \
        tools/parity "$@"

# Measure beside the peers; name benchmarks to run only those
bench *names: (_build with_mpi) _python
    PYTHONPATH=tools "$target/python/bin/python" -m bench "$@"

# All that needs an NVIDIA card: its tests, its speed, recipes and a long run; name parts to run only those
bench-card *options: (_build with_cuda) _python
    PYTHONPATH=tools "$target/python/bin/python" -m bench.card "$@"

# Fuzz each parser for some seconds; what crashes one is left in target/fuzz/
fuzz seconds="180" *names="vocabulary manifests rows":
    #!/usr/bin/env bash
    set -euo pipefail
    host=$(rustc --print host-tuple)
    flags=(-Coverflow-checks -Cpasses=sancov-module)
    flags+=(-Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
    RUSTFLAGS=${flags[*]} CARGO_PROFILE_RELEASE_OPT_LEVEL=1 cargo build --release --locked \
        -p bertsmith-fuzz --features libfuzzer --target "$host" --target-dir "$target/fuzz"
    for name in $names; do
        export FUZZ_TARGET=$name FUZZ_CORPUS=$target/fuzz/$name
        TMPDIR=/dev/shm "$target/fuzz/$host/release/bertsmith-fuzz" "$FUZZ_CORPUS" \
            -max_total_time="$seconds" -timeout=10 -artifact_prefix="$FUZZ_CORPUS-"
    done

# Build a manylinux wheel for the CPU and CUDA into target/wheels/
wheel:
    #!/usr/bin/env bash
    set -euo pipefail
    venv=$target/python-wheel
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r tools/wheel/requirements.txt
    rm -rf "$target/wheels" "$venv/built"
    "$venv/bin/python" -m build --wheel --outdir "$venv/built"
    PATH=$venv/bin:$PATH auditwheel repair --wheel-dir "$target/wheels" "$venv"/built/*.whl
    du --si "$target"/wheels/*.whl

# Install that wheel as a user would, and use it; the options are pytest's
test-wheel *options: wheel _python _stand_in
    "$target/python/bin/python" -m pytest tools/wheel/tests "$@"

# Pack the tools, the recipes and the manual into target/bertsmith-VERSION-PLATFORM.tar.gz
dist: build
    tools/pack dist

# Pack a CUDA build and a script that checks and measures it into target/bertsmith-gpu-bundle.tar.xz
gpu-bundle: (_build with_cuda)
    tools/pack gpu-bundle

# Check formatting, lints and types
lint: _python
    cargo fmt --check
    "$target/python/bin/ruff" check
    "$target/python/bin/ruff" format --check
    "$target/python/bin/mypy"
    @# The release profile shares the build's macros and C libraries. The variable spares compiling libFuzzer.
    CUSTOM_LIBFUZZER_PATH=/dev/null cargo clippy --release --locked --workspace --all-targets \
        $with_both --features=bertsmith-dev/wgpu,bertsmith-fuzz/libfuzzer -- -D warnings
    @# Some code exists only without those features. The kernels keep theirs, so that burn is not checked again.
    cargo clippy --release --locked --workspace --all-targets \
        --features=bert-kernels/cuda,bert-kernels/wgpu -- -D warnings

# Write schemas/, the generated pages in docs/ and the fixtures again
generate: build
    bertsmith-dev generate .
    python3 fixtures/make_corpus.py > fixtures/corpus.txt
    python3 -B fixtures/make_mixture.py

_stand_in:
    make --silent --jobs=2 --directory=tools/cuda-stand-in OUT="$stand_in"

_python:
    #!/usr/bin/env bash
    set -euo pipefail
    venv=$target/python
    cmp -s <(cat tools/requirements*.txt) "$venv/requirements.txt" && exit
    echo "Installing the Python peers into $venv (several gigabytes)" >&2
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet uv
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" -r tools/requirements.txt
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" \
        --target "$venv/transformers4" -r tools/requirements-transformers4.txt
    cat tools/requirements*.txt > "$venv/requirements.txt"
