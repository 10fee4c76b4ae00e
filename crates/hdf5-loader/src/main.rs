//! The `hdf5-loader` command.

fn main() -> std::process::ExitCode {
    toolkit::main(hdf5_loader::run)
}
