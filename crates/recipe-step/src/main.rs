//! The `recipe-step` command.

fn main() -> std::process::ExitCode {
    toolkit::main(recipe_step::run)
}
