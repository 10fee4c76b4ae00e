//! `finetune`, `predict` and `fill-mask` on the folder's model, and what `status` advises on the way.

use testkit::Sandbox;

use crate::{sandbox, status, trained};

const QUICK: &str = "learning-rate=1e-2 seeds=1 max-steps=2";

fn write_labels(sandbox: &Sandbox, name: &str, header: &str) {
    let rows = (0..8).map(|row| format!("the owl {name} {row},{}\n", ["yes", "no"][row % 2]));
    sandbox.write(name, format!("{header}\n{}", String::from_iter(rows)));
}

#[test]
fn status_leads_from_an_empty_folder_to_predictions() {
    let sandbox = sandbox();
    write_labels(&sandbox, "train.csv", "text,label");
    for (words, next) in [
        ("status", "corpus=PATH prep train"),
        ("corpus=a.txt recipe=small.toml", "prep train"),
        ("prep", "train"),
        ("train", "finetune train.csv"),
        (&format!("finetune train.csv train.csv {QUICK}"), "predict 'A text.'"),
    ] {
        sandbox.run(&format!("bertsmith {words}")).ok();
        let advised = status(&sandbox)["next"].clone();
        assert!(advised.as_str().unwrap().starts_with(&format!("bertsmith {next}")), "{advised}");
    }
    let direct = "burn-bert-mlm predict --model-name-or-path work/finetuned --json -- train a=b";
    let through = sandbox.run("bertsmith predict --json -- train a=b").ok();
    assert_eq!(through.stdout, sandbox.run(direct).ok().stdout);
    sandbox.run_with("bertsmith fill-mask top-k=1", &["the [MASK]"]).exits(0, &["%"]);
    // The rate and the length were the finetuning's, so the pretrained model is untouched.
    sandbox.run("bertsmith train").exits(0, &["up to date"]);

    sandbox.run("bertsmith max-steps=3 train").ok();
    sandbox.run("bertsmith predict text").exits(0, &["from before the model was last trained"]);
    assert_eq!(status(&sandbox)["next"], "bertsmith overwrite=1 finetune");
    sandbox.run("bertsmith overwrite=1 finetune").ok();
    assert_eq!(status(&sandbox)["is_finetuned_outdated"], false);
}

#[test]
fn a_command_without_its_model_says_what_to_run() {
    let sandbox = sandbox();
    write_labels(&sandbox, "train.csv", "text,label");
    sandbox
        .run("bertsmith predict text")
        .fails(&["holds no finetuned model", "bertsmith finetune"]);
    sandbox.run("bertsmith fill-mask [MASK]").fails(&["holds no model", "bertsmith train"]);
    sandbox.run("bertsmith finetune").fails(&["needs a file of labelled rows"]);
    sandbox.run("bertsmith finetune train.csv train.csv").fails(&["holds no finished model"]);
}

#[test]
fn another_labelled_file_keeps_the_finetuned_model_and_does_not_inherit_its_columns() {
    let sandbox = trained();
    write_labels(&sandbox, "odd.csv", "body,queue");
    write_labels(&sandbox, "plain.csv", "text,label");
    let columns = "text-column=body label-column=queue";
    sandbox.run(&format!("bertsmith finetune odd.csv odd.csv {columns} {QUICK}")).ok();
    let before = sandbox.tree("work");
    let other = format!("bertsmith finetune plain.csv plain.csv {QUICK}");
    sandbox.run(&other).fails(&["overwrite"]);
    assert!(
        sandbox
            .tree("work/finetuned")
            .iter()
            .all(|(name, bytes)| before[&format!("finetuned/{name}")] == *bytes)
    );
    sandbox.run("bertsmith finetune").exits(0, &["up to date"]);
    sandbox.run(&format!("{other} overwrite=1")).ok();
}

#[test]
fn the_recipe_search_goes_from_a_folder_of_documents_to_an_embedding_model() {
    let sandbox = testkit::Sandbox::with_tasks();
    sandbox.write("documents/long.md", testkit::corpus(300));
    sandbox.write("documents/more/short.txt", "The owl lives\nin the forest.\n");
    let line = "bertsmith recipe=search corpus=documents model=encoder max-steps=2 prep train";
    sandbox.run(line).exits(0, &["crops of passages", "BM25", "embed 'A text.'"]);
    sandbox.run("bertsmith train").exits(0, &["up to date"]);
    let vectors = sandbox.run("bertsmith embed owl --json").ok().json();
    assert_eq!(vectors[0]["embedding"].as_array().unwrap().len(), 32);
    sandbox.run("bertsmith out=other recipe=search train").fails(&["corpus="]);
}
