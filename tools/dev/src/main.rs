//! What the project's own upkeep needs and its users do not: generated files, and windows into
//! the libraries for `just parity` and `just bench`.

#[cfg(feature = "wgpu")]
mod count;
#[cfg(feature = "cuda")]
mod cuda_steps;
mod encode;
mod generate;
mod matmul;
mod probe;

use std::path::PathBuf;

use clap::Parser;
use hdf5_loader::{Dataset, Loader, Settings};
use toolkit::Outcome;

#[derive(Parser)]
#[command(name = "bertsmith-dev")]
enum Cli {
    /// Write schemas/ and the generated pages of docs/
    Generate(generate::Flags),
    /// Count the kernel launches and waits of a training step through wgpu
    #[cfg(feature = "wgpu")]
    Count(count::Flags),
    /// Take and time training steps of BERT-base on CUDA
    #[cfg(feature = "cuda")]
    CudaSteps(cuda_steps::Flags),
    /// Encode a text file, and time that
    Encode(encode::Flags),
    /// Time a matrix product with our kernel and with the Rust libraries
    Matmul(matmul::Flags),
    /// Write a model's logits and gradients for one batch
    Probe(probe::Flags),
    /// Print the state of a loader with the default settings, after some rows
    State { shards: PathBuf, rows: u64 },
}

fn main() -> std::process::ExitCode {
    toolkit::main(|cli, _| match cli {
        Cli::Generate(flags) => generate::run(&flags),
        #[cfg(feature = "wgpu")]
        Cli::Count(flags) => Ok(count::run(&flags)),
        #[cfg(feature = "cuda")]
        Cli::CudaSteps(flags) => Ok(cuda_steps::run(&flags)),
        Cli::Encode(flags) => encode::run(&flags),
        Cli::Matmul(flags) => Ok(matmul::run(&flags)),
        Cli::Probe(flags) => probe::run(&flags),
        Cli::State { shards, rows } => {
            let loader = Loader::new(vec![Dataset::open(shards)?], Settings::new(1))?;
            Ok(Outcome::new(&loader.seek(rows).batches().state(), ""))
        }
    })
}
