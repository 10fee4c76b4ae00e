//! The `burn-bert-mlm` command.

/// A step allocates and frees hundreds of megabytes. The system's allocator hands large blocks
/// back each time, and every page then faults in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    toolkit::main(burn_bert_mlm::run)
}
