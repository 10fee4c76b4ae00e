//! The `shard-writer` command.

fn main() -> std::process::ExitCode {
    toolkit::main(shard_writer::run)
}
