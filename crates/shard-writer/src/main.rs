//! The `shard-writer` command.

/// Loading a BPE or Unigram tokenizer, and its first look at each word, make many small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    toolkit::main(shard_writer::run)
}
