//! The `burn-bert-mlm` command.

use bert_kernels::memory::{Allocator, keep_freed_memory};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    keep_freed_memory();
    toolkit::main(burn_bert_mlm::run)
}
