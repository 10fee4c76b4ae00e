//! What the heads for pairs start from, when a run continues a model.

use std::path::Path;

use bert_model::Model;
use bert_model::tasks::{self, Output, StockHead, Task};
use toolkit::{Result, console};

fn includes(tasks: &[Task], task: &Task) -> bool {
    tasks.iter().any(|other| other.name() == task.name())
}

/// Loads the heads for pairs that the checkpoint has, and lets the others start from its classifier
/// if that fits. Says which heads are new, and what becomes of the classifier. `origin` is for messages.
pub(super) fn prepare(
    model: &mut Model,
    trained: &[Task],
    evaluated: &[Task],
    origin: &Path,
) -> Result<()> {
    let mut missing = Vec::new();
    for task in tasks::all().into_iter().filter(|task| task.export().is_some()) {
        let is_needed = includes(trained, &task) || includes(evaluated, &task);
        if is_needed && !model.load_head(&task, origin)? {
            missing.push(task);
        }
    }
    let kept = start_from_classifier(model, &missing, origin)?;
    missing.retain(|task| includes(trained, task) && !includes(&kept, task));

    let name = origin.display();
    let classifier = StockHead::describe(&model.config);
    for task in missing.iter().map(|task| task.name()) {
        let is_new = format!("the {task} head is new, so its figures before training are chance");
        match &classifier {
            Some(head) => console::warn(format_args!("{name}: its {head} does not fit: {is_new}")),
            None => console::note(format_args!("model: {is_new}")),
        }
    }
    if let Some(head) = classifier.filter(|_| kept.is_empty() && missing.is_empty()) {
        console::warn(format_args!(
            "{name}: its {head} is not trained, and the result does not use it"
        ));
    }
    Ok(())
}

/// Returns those of `tasks` whose heads now have the weights of the checkpoint's classifier.
fn start_from_classifier(model: &mut Model, tasks: &[Task], origin: &Path) -> Result<Vec<Task>> {
    let Ok(Some(head)) = StockHead::of(&model.config) else { return Ok(Vec::new()) };
    let Some(map) = head.as_one_score() else { return Ok(Vec::new()) };
    let gives_logits = head.output != Output::Value;
    // A regressor's values may be on any scale, so they cannot stand for logits.
    let fitting = tasks.iter().filter(|task| gives_logits || task.predicts_values());
    let fitting = Vec::from_iter(fitting.cloned());
    if !model.reuse_classifier(&fitting, &map, origin)? {
        return Ok(Vec::new());
    }
    for task in &fitting {
        console::note(format_args!("model: the {} head starts as the model's own", task.name()));
        if gives_logits && task.predicts_values() {
            console::warn(format_args!(
                "{}: its scores are logits, which {} pulls to the labels' scale; for labels from 0 \
                 to 1, write the shards with --task relevance",
                origin.display(),
                task.name()
            ));
        }
    }
    Ok(fitting)
}
