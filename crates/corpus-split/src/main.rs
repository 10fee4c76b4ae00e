//! The `corpus-split` command.

fn main() -> std::process::ExitCode {
    toolkit::main(corpus_split::run)
}
