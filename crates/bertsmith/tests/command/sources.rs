//! A recipe's list of sources, and how a corpus is split.

use testkit::Sandbox;

use crate::{SMALL, sandbox};

#[test]
fn a_faulty_source_is_refused_with_its_line() {
    let sandbox = Sandbox::with_file("pairs.tsv", "a\tb\t1\n");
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
        sandbox.write("recipe.toml", format!("[[sources]]\npath = 'a'\n[[sources]]\n{second}\n"));
        sandbox.run("bertsmith recipe=recipe.toml prep").fails(&words);
    }
    assert!(!sandbox.path("work").exists());
}

#[test]
fn training_takes_the_listed_sources_and_one_set_of_weights() {
    let sandbox = sandbox();
    let source = |name: &str| format!("[[sources]]\npath = '{name}.txt'\nweight = 1\n");
    sandbox.write("mine.toml", format!("{SMALL}weights = [1]\n{}", source("a")));
    sandbox.run("bertsmith recipe=mine.toml prep train").fails(&["weights both"]);
    sandbox.write("mine.toml", format!("{SMALL}{}{}", source("a"), source("b")));
    sandbox.run("bertsmith train").exits(0, &["source 2"]);
}

#[test]
fn the_output_folder_is_no_source_of_a_mixture_around_it() {
    let sandbox = Sandbox::with_file("all/a.txt", testkit::corpus(100));
    for _ in 0..2 {
        sandbox.run("bertsmith mixture=1 corpus=all out=all/work vocab-size=200 prep").ok();
    }
    assert_eq!(sandbox.read("all/work/shards/sources.txt"), "a.txt\n");
}

#[test]
fn every_recipe_trains_on_and_holds_out_some_of_each_file() {
    let sandbox = Sandbox::with_format(1);
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        let lines = (0..200).map(|number| format!("{name}: report {number}.\n"));
        sandbox.write(&format!("corpus/{name}.txt"), String::from_iter(lines));
    }
    for recipe in testkit::repository("tools/recipes").read_dir().unwrap() {
        let recipe = recipe.unwrap().path();
        // It splits no corpus.
        if recipe.ends_with("search.toml") {
            continue;
        }
        let recipe = recipe.file_stem().unwrap().display();
        let settings = "corpus=corpus mixture=0 tokenizer=vocab trim=off";
        sandbox.run(&format!("bertsmith recipe={recipe} out={recipe} {settings} prep")).ok();
        for side in ["train", "validation"] {
            let text = sandbox.read(&format!("{recipe}/split/{side}.txt"));
            assert!(names.iter().all(|name| text.contains(&format!("{name}:"))), "{recipe}");
        }
    }
}

#[test]
fn a_dataset_of_the_hub_gets_the_line_that_fetches_it() {
    let sandbox = Sandbox::default();
    let line = "hf download wikimedia/wikipedia --repo-type dataset --local-dir wikipedia";
    for corpus in ["wikimedia/wikipedia", "hf://datasets/wikimedia/wikipedia"] {
        sandbox.run(&format!("bertsmith corpus={corpus} prep")).fails(&[line]);
    }
    let mistyped = sandbox.run("bertsmith corpus=data/a.txt prep").fails(&["No such file"]);
    assert!(!mistyped.stderr.contains("hf download") && !sandbox.path("work").exists());
}
