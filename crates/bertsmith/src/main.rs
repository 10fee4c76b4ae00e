//! The `bertsmith` command.

fn main() -> std::process::ExitCode {
    bertsmith::main()
}
