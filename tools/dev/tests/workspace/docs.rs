//! The commands and links in the manual.

use std::fs;
use std::path::PathBuf;

use bertsmith_dev::tools;
use clap::error::ErrorKind;
use testkit::repository;

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().unwrap() == "md");
    pages
        .chain(["README.md", "CHANGELOG.md"].map(repository))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

#[test]
fn every_command_line_in_the_manual_is_valid() {
    let mut checked = 0;
    for (path, text) in pages() {
        for block in text.split("```sh\n").skip(1) {
            for line in block.split("```").next().unwrap().replace("\\\n", "").lines() {
                let words = shlex::split(line).unwrap();
                let words = words.iter().take_while(|word| !["<", ">"].contains(&word.as_str()));
                for tool in tools().into_iter().filter(|tool| line.starts_with(tool.get_name())) {
                    // The first pass of a tool answers this one, before anything is required.
                    let is_early = line.contains("--completions");
                    let error = tool.try_get_matches_from(words.clone()).err();
                    let error = error.filter(|error| error.kind() != ErrorKind::DisplayVersion);
                    assert!(error.is_none() || is_early, "{}: {line}\n{error:?}", path.display());
                    checked += 1;
                }
            }
        }
    }
    assert!(checked >= 2 * tools().len(), "only {checked} were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let slug = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        kept.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let page = fs::read_to_string(&target).unwrap_or_default();
            let mut headings = page.lines().filter(|line| line.starts_with('#')).map(slug);
            let is_there = target.exists() && (anchor.is_empty() || headings.any(|h| h == anchor));
            assert!(is_there, "{}: {link}", path.display());
        }
    }
}

#[test]
fn the_recipe_for_cerebras_names_the_settings_that_its_bert_needs() {
    for page in ["tools/recipes/cerebras.toml", "docs/recipes.md"] {
        let text = fs::read_to_string(repository(page)).unwrap();
        assert!(
            text.contains("disable_nsp: true") && text.contains("max_sequence_length"),
            "{page}"
        );
    }
}
