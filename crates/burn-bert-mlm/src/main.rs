//! The `burn-bert-mlm` command.

use std::process::ExitCode;

use bert_kernels::memory::keep_freed_memory;
use burn_bert_mlm::allocator::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    keep_freed_memory();
    let status = toolkit::main(burn_bert_mlm::run);
    if cfg!(any(feature = "cuda", feature = "wgpu")) {
        // A driver's exit handlers would free what CubeCL's threads are still using.
        signal_hook::low_level::exit(
            (0..2_u8).find(|&n| status == ExitCode::from(n)).map_or(2, i32::from),
        );
    }
    status
}
