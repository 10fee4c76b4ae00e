//! The `vocab-train` command.

fn main() -> std::process::ExitCode {
    toolkit::main(vocab_train::run)
}
