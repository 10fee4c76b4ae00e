//! The `vocab-check` command.

fn main() -> std::process::ExitCode {
    toolkit::main(vocab_check::run)
}
