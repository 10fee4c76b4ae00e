//! `--help`, and the `bertsmith` lines that it and the manual show.

use std::fs;

use testkit::{Sandbox, repository};

const COMMANDS: &str =
    "prep dry-run train status compare finetune predict fill-mask show-recipe check";

/// Fails unless `line` has only known commands, and settings with valid values.
#[track_caller]
fn assert_valid(line: &str, place: &str) {
    let sandbox = Sandbox::default();
    let words = shlex::split(line).unwrap_or_else(|| panic!("{place}: {line}"));
    let words = words.iter().skip(1).take_while(|word| !["<", ">", "|"].contains(&word.as_str()));
    let words = Vec::from_iter(words.map(String::as_str));
    for (key, value) in words.iter().filter_map(|word| word.split_once('=')) {
        match key {
            "recipe" if value.ends_with(".toml") => sandbox.write(value, ""),
            "from" => sandbox.write(&format!("{value}/bertsmith.toml"), ""),
            _ => {}
        }
    }
    let ran = sandbox.run_with("bertsmith --check-config", &words);
    assert_eq!(ran.code, Some(0), "{place}: {line}\n{}", ran.stderr);
}

#[test]
fn each_command_has_help_with_valid_examples() {
    let sandbox = Sandbox::default();
    let overview = sandbox.run("bertsmith --help").ok().stdout;
    assert_eq!(sandbox.run("bertsmith").ok().stdout, overview);
    assert!(!overview.contains("just"));
    for command in COMMANDS.split(' ').chain([""]) {
        assert!(overview.contains(&format!("\n  {command}")));
        let help = sandbox.run(&format!("bertsmith {command} --help")).ok().stdout;
        let lines = help.lines().filter(|line| line.starts_with("  bertsmith "));
        let examples = Vec::from_iter(lines.map(|line| line.trim().split("  ").next().unwrap()));
        assert!(!examples.is_empty(), "{command}");
        examples.iter().for_each(|example| assert_valid(example, command));
    }
    sandbox.run("bertsmith prep --help").exits(0, &["--text-column", "--vocab-size"]);
    sandbox.run("bertsmith train -h").exits(0, &["--learning-rate", "--hours"]);
    let version = format!("bertsmith {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(sandbox.run("bertsmith --version").ok().stdout, version);
    assert!(!sandbox.path("work").exists());
}

#[test]
fn every_line_in_the_manual_is_valid() {
    let docs = repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut checked = 0;
    for page in docs.chain([repository("README.md")]) {
        let text = fs::read_to_string(&page).unwrap().replace("\\\n", "");
        let blocks = text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
        let inline = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
        // A line in the text that has no setting may stand for a command, as in `bertsmith COMMAND --help`.
        for line in blocks.flat_map(str::lines).chain(inline.filter(|code| code.contains('='))) {
            let is_ours = line.starts_with("bertsmith ")
                || (line.starts_with("tools/just ") && line.ends_with(" train"));
            if is_ours {
                assert_valid(line, &page.display().to_string());
                checked += 1;
            }
        }
    }
    assert!(checked >= 40, "only {checked} were found");
}
