//! Small labelled tasks on the words of the default corpus, and an encoder to finetune on them.

use crate::Sandbox;

const ANIMALS: [&str; 4] = ["owl", "cat", "cow", "frog"];
const PLACES: [&str; 3] = ["forest", "river", "desert"];
const VERBS: [&str; 3] = ["lives in", "is in", "eats in"];
const ENDS: [&str; 3] = [".", "too .", "again ."];

/// A sentence with one animal and one place.
pub struct Fact {
    /// Its second word.
    pub animal: &'static str,
    /// Where the animal is.
    pub place: &'static str,
    /// With a space between any two words.
    pub text: String,
}

impl Fact {
    /// Each word with its tag. The place's span starts with its article.
    pub fn tagged(&self) -> Vec<(&str, &'static str)> {
        let words = Vec::from_iter(self.text.split(' '));
        let tag = |at: usize| match at {
            1 => "B-ANIMAL",
            4 => "B-PLACE",
            5 => "I-PLACE",
            _ => "O",
        };
        words.into_iter().enumerate().map(|(at, word)| (word, tag(at))).collect()
    }
}

/// 86 facts to train on, and 22 others.
pub fn facts() -> [Vec<Fact>; 2] {
    let mut sides = [Vec::new(), Vec::new()];
    for index in 0..108 {
        let (animal, place) = (ANIMALS[index % 4], PLACES[index / 4 % 3]);
        let text =
            format!("the {animal} {} the {place} {}", VERBS[index / 12 % 3], ENDS[index / 36]);
        sides[usize::from(index % 5 == 0)].push(Fact { animal, place, text });
    }
    sides
}

/// A word and its tag on each line.
pub fn conll(facts: &[Fact]) -> String {
    let sentence = |fact: &Fact| {
        String::from_iter(fact.tagged().iter().map(|(word, tag)| format!("{word}\t{tag}\n"))) + "\n"
    };
    facts.iter().map(sentence).collect()
}

impl Sandbox {
    /// A sandbox with a small model in `encoder`, and three tasks in `tasks`: `animals` has classes,
    /// `sizes` has values, and `entities` has spans.
    pub fn with_tasks() -> Self {
        let sandbox = Self::default();
        let [train, held_out] = facts();
        let text = String::from_iter(train.iter().map(|fact| format!("{}\n", fact.text)));
        sandbox.write("text.txt", text);
        sandbox.run("vocab-train text.txt --output-dir vocab --vocab-size 120").ok();
        sandbox
            .run("shard-writer text.txt --tokenizer vocab --output-dir shards --max-seq-length 24")
            .ok();
        let model =
            "--hidden-size 32 --num-hidden-layers 1 --init normal --max-steps 1 --precision f32";
        sandbox
            .run(&format!(
                "burn-bert-mlm train --train-data shards --output-dir encoder --device cpu {model}"
            ))
            .ok();
        for (name, facts) in [("train", train), ("dev", held_out)] {
            let table = |header: &str, label: fn(&Fact) -> String| {
                let rows = facts.iter().map(|fact| format!("{},{}\n", fact.text, label(fact)));
                format!("{header}\n{}", String::from_iter(rows))
            };
            let size = |fact: &Fact| format!("{}.5", 1000 * fact.place.len());
            sandbox.write(
                &format!("tasks/animals/{name}.csv"),
                table("text,label", |fact| fact.animal.into()),
            );
            sandbox.write(&format!("tasks/sizes/{name}.csv"), table("text,size", size));
            sandbox.write(&format!("tasks/entities/{name}.conll"), conll(&facts));
        }
        sandbox
    }
}

/// The start of a command that finetunes `encoder` on one of the tasks of [`Sandbox::with_tasks`].
pub fn finetune(task: &str) -> String {
    let end = if task == "entities" { "conll" } else { "csv" };
    format!(
        "burn-bert-mlm finetune --model-name-or-path encoder --train-file tasks/{task}/train.{end} \
         --validation-file tasks/{task}/dev.{end}"
    )
}
