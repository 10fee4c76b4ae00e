//! The generated files, and the justfile's chain.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use testkit::{Ran, Sandbox, corpus, repository};

const TOOLS: [&str; 7] = [
    "corpus-clean",
    "corpus-split",
    "vocab-train",
    "vocab-check",
    "shard-writer",
    "hdf5-loader",
    "burn-bert-mlm",
];

#[test]
fn generated_files_are_current() {
    let sandbox = Sandbox::default();
    sandbox.run("bertsmith-dev generate .").ok();
    assert_eq!(sandbox.files("schemas").len(), repository("schemas").read_dir().unwrap().count());
    for dir in ["schemas", "docs"] {
        for (name, fresh) in sandbox.files(dir) {
            let stored = std::fs::read(repository(dir).join(&name)).unwrap_or_default();
            assert!(stored == fresh, "{dir}/{name} is stale: run `just generate`");
        }
    }
}

/// The tools are built already, so the `build` recipe is left out.
fn just(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let mut command = Command::new(repository("tools/just"));
    Ran::from(
        command.arg("--no-deps").args(arguments).current_dir(sandbox.path("")).output().unwrap(),
    )
}

#[test]
fn prep_and_train_take_any_path_as_text() {
    let (sandbox, name) = (Sandbox::default(), "-my 'odd' \"$(touch gotcha)\" text.txt");
    sandbox.write(name, corpus(400));
    sandbox.write(
        "my recipe.toml",
        "[vocab-train]\nvocab-size = 200\n[burn-bert-mlm]\nmax-steps = 3\n",
    );
    let variables = [&format!("corpus={name}"), "recipe=my recipe.toml", "out=-out $HOME"];
    just(&sandbox, &[&variables[..], &["prep", "train"]].concat())
        .exits(0, &["held-out loss", "[MASK]", "hidden:"]);
    assert!(
        sandbox.path("-out $HOME/model/model.safetensors").exists()
            && !sandbox.path("gotcha").exists()
    );
    sandbox.write("-my pairs.csv", "good,bad\nthe owl,owl the\n");
    let compare = ["pairs=-my pairs.csv", "compare", "-out $HOME/model/checkpoint-3"];
    just(&sandbox, &[&variables[..], &compare].concat())
        .exits(0, &["bits per byte", "accuracy", "checkpoint-3", "random weights", "compare.svg"]);
    let again = just(&sandbox, &[&variables[..], &["prep", "train"]].concat()).ok();
    assert_eq!(again.stdout.matches("up to date").count(), 5);
    assert!(
        !just(&sandbox, &[&variables[..], &["overwrite=1", "train"]].concat())
            .ok()
            .stdout
            .contains("up to date")
    );
}

#[test]
fn just_passes_on_only_the_variables_that_it_is_given() {
    let sandbox = Sandbox::with_file("a.txt", corpus(100));
    just(&sandbox, &["corpus=a.txt", "clean=1", "prep"]).ok();
    just(&sandbox, &["prep"]).exits(0, &["remembered: clean=true corpus=a.txt", "up to date"]);
    just(&sandbox, &["clean=", "prep"]).ok();
    assert_eq!(sandbox.run("bertsmith status --json").ok().json()["settings"], "corpus=a.txt");
}

#[test]
fn check_runs_each_tool_alone() {
    let ran = just(&Sandbox::default(), &["check"]).exits(0, &["5 steps"]);
    assert_eq!(ran.stdout.lines().filter(|line| line.starts_with("+ ")).count(), TOOLS.len());
}

#[test]
fn the_build_is_for_cuda_where_the_driver_lists_a_card() {
    let sandbox = Sandbox::default();
    let features = |answer: &str, variables: &[&str]| {
        sandbox.write("nvidia-smi", format!("#!/bin/sh\n{answer}\n"));
        std::fs::set_permissions(sandbox.path("nvidia-smi"), Permissions::from_mode(0o755))
            .unwrap();
        let path = format!("{}:{}", sandbox.path("").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(repository("tools/just"));
        command.env("PATH", path).arg("--evaluate").args(variables).arg("features");
        Ran::from(command.output().unwrap()).ok().stdout
    };
    let card = "echo 'GPU 0: a card'";
    assert_eq!(features(card, &[]), "--features=bertsmith-dev/cuda");
    assert_eq!(features(card, &["gpu=none"]), "");
    assert_eq!(features("echo 'cannot reach the driver'; exit 9", &[]), "");
}

#[test]
fn every_tool_completes_its_flags_in_bash() {
    let deeper = [
        ("hdf5-loader dump", "--weig", "--weights"),
        ("burn-bert-mlm fill-mask", "--top", "--top-k"),
        ("bertsmith", "fine", "finetune"),
        ("bertsmith train", "--learning-r", "--learning-rate"),
    ];
    for (words, start, whole) in
        TOOLS.map(|tool| (tool, "--conf", "--config")).into_iter().chain(deeper)
    {
        let (sandbox, tool) = (Sandbox::default(), words.split(' ').next().unwrap());
        sandbox.write("script", sandbox.run(&format!("{tool} --completions bash")).ok().stdout);
        let ask = format!(
            "source ./script; COMP_WORDS=({words} {start}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             $(complete -p {tool} | awk '{{print $(NF-1)}}') {tool} {start} {tool}; echo $COMPREPLY"
        );
        let bash = Command::new("bash").args(["-c", &ask]).current_dir(sandbox.path("")).output();
        assert_eq!(Ran::from(bash.unwrap()).ok().stdout.trim(), whole, "{words}");
    }
}

#[test]
fn every_recipe_is_valid_for_every_tool() {
    for recipe in repository("tools/recipes").read_dir().unwrap() {
        let path = recipe.unwrap().path();
        for tool in TOOLS.into_iter().chain(["burn-bert-mlm train"]) {
            Sandbox::default()
                .run_with(&format!("{tool} --check-config --config"), &[path.to_str().unwrap()])
                .ok();
        }
    }
}
