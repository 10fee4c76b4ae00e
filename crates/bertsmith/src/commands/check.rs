//! `check`: each tool alone on the fixtures, with the commands of the example workflow.

use toolkit::{At, Error, console, files};

use crate::tool::Tool;
use crate::{Step, installation};

pub(crate) fn run() -> Step {
    let workflow = installation::file("tools/ci-example.yml");
    let text = files::read_text(&workflow, 1 << 20)?;
    let data = installation::file("fixtures/formats/1");
    let scratch = tempfile::tempdir().at(std::env::temp_dir())?;
    for line in text.lines().filter_map(|line| line.trim().strip_prefix("command: ")) {
        console::print(&format!("+ {line}"))?;
        let words = shlex::split(line).unwrap_or_default();
        let (program, arguments) =
            words.split_first().ok_or(Error::at(&workflow, "has a malformed command"))?;
        let expand = |word: &String| match word.strip_prefix("$data/") {
            Some(file) => data.join(file),
            None if word == "$out" => scratch.path().join(program),
            None => word.into(),
        };
        arguments.iter().map(expand).fold(Tool::new(program), Tool::word).run()?;
    }
    Ok(())
}
