//! A recipe's list of sources. `tools/dev/tests/workspace/project.rs` runs the whole chain.

use testkit::{Ran, Sandbox};

fn step(sandbox: &Sandbox, name: &str, recipe: &str) -> Ran {
    sandbox.write("recipe.toml", recipe);
    sandbox.run(&format!("recipe-step {name} --config recipe.toml"))
}

#[test]
fn a_faulty_source_is_refused_with_its_line() {
    let sandbox = Sandbox::default();
    sandbox.write("pairs.tsv", "a\tb\t1\n");
    for (second, words) in [
        ("path = 'b'\ntask = 'rank'", ["recipe.toml:3", "none of mlm, relevance, ranking"]),
        ("path = 'b'\nvalidation = 'c'", ["recipe.toml:3", "validation is for pairs"]),
        ("path = 'pairs.tsv'\ntask = 'ranking'", ["recipe.toml:3", "needs a validation"]),
        ("path = 'other/a'", ["recipe.toml:3", "two sources are called \"a\""]),
        ("path = 'b'\nname = '../up'", ["recipe.toml:3", "needs a name"]),
        ("path = 'b'\nweight = 2", ["recipe.toml:3", "every source a weight"]),
        ("path = 'b'\nweight = -1", ["recipe.toml:3", "from 0 up"]),
        ("path = 'b'\nwieght = 1", ["recipe.toml:5", "wieght"]),
        ("name = 'b'", ["recipe.toml:3", "path"]),
    ] {
        step(&sandbox, "split", &format!("[[sources]]\npath = 'a'\n[[sources]]\n{second}\n"))
            .fails(&words);
    }
    assert!(!sandbox.path("work").exists());
}

#[test]
fn training_needs_the_shards_of_the_listed_sources_and_one_set_of_weights() {
    let sandbox = Sandbox::default();
    let recipe = "[[sources]]\npath = 'a'\nweight = 1\n";
    step(&sandbox, "train", recipe).fails(&["other sources", "prep"]);
    sandbox.write("work/shards/sources.txt", "a\n");
    step(&sandbox, "train", &format!("{recipe}[burn-bert-mlm]\nweights = [1]\n"))
        .fails(&["weights both"]);
}

#[test]
fn the_output_folder_is_no_source_of_a_mixture_around_it() {
    let sandbox = Sandbox::default();
    sandbox.write("all/a.txt", testkit::corpus(100));
    sandbox.write("recipe.toml", "[vocab-train]\nvocab-size = 200\n");
    let tools = testkit::tool("corpus-split");
    for name in ["split", "vocabulary", "shards"] {
        let line = format!(
            "recipe-step {name} --config recipe.toml --mixture --corpus all --out all/work"
        );
        Ran::from(sandbox.command(&line).env("PATH", tools.parent().unwrap()).output().unwrap())
            .ok();
    }
    assert_eq!(sandbox.read("all/work/shards/sources.txt"), "a.txt\n");
}

fn with_tools(sandbox: &Sandbox, line: &str) -> Ran {
    let tools = testkit::tool("corpus-split");
    Ran::from(sandbox.command(line).env("PATH", tools.parent().unwrap()).output().unwrap()).ok()
}

#[test]
fn every_recipe_trains_on_and_holds_out_some_of_each_file() {
    let sandbox = Sandbox::default();
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        let lines = (0..200).map(|number| format!("{name}: report {number}.\n"));
        sandbox.write(&format!("corpus/{name}.txt"), String::from_iter(lines));
    }
    for recipe in testkit::repository("tools/recipes").read_dir().unwrap() {
        let recipe = recipe.unwrap().path();
        sandbox.write("recipe.toml", std::fs::read(&recipe).unwrap());
        with_tools(&sandbox, "recipe-step split --config recipe.toml --corpus corpus");
        for side in ["train", "validation"] {
            let text = sandbox.read(&format!("work/split/{side}.txt"));
            assert!(names.iter().all(|name| text.contains(&format!("{name}:"))), "{recipe:?}");
        }
    }
}

/// The recipe `continue` of release 0.2.0 split in order.
#[test]
fn a_run_on_a_sequential_split_keeps_it_and_resumes() {
    let sandbox = Sandbox::with_format(1);
    let recipe = std::fs::read_to_string(testkit::repository("tools/recipes/continue.toml"));
    let recipe = recipe.unwrap().replace("num-train-epochs = 3", "max-steps = 4\nsave-steps = 2");
    let recipe = recipe.replace("max-seq-length = 128", "max-seq-length = 24");
    sandbox.write("new.toml", &recipe);
    sandbox.write("old.toml", recipe.replace("# method", "method"));
    let run = |step: &str, flags: &str| {
        with_tools(
            &sandbox,
            &format!("recipe-step {step} --corpus text.txt --model ./model {flags}"),
        )
    };
    for step in ["split", "shards", "train"] {
        run(step, "--config old.toml --device cpu");
    }
    let method = || sandbox.json("work/split/split.json")["settings"]["method"].clone();
    assert_eq!(method(), "sequential");

    sandbox.write("new.toml", recipe.replace("max-steps = 4", "max-steps = 6"));
    run("split", "--config new.toml").exits(0, &["up to date", "stays sequential"]);
    run("shards", "--config new.toml").exits(0, &["up to date"]);
    run("train", "--config new.toml --device cpu").exits(0, &["resuming from"]);

    run("split", "--config new.toml --overwrite");
    assert_eq!(method(), "hash");
}
