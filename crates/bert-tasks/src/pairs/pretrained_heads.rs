//! What the heads for pairs start from, when a run continues a model.

use std::path::Path;

use bert_model::{Head, Model, Output, StockHead};
use bert_train::Objective;
use toolkit::{Result, console};

fn includes(heads: &[&Head], head: &Head) -> bool {
    heads.iter().any(|other| other.name == head.name)
}

/// Loads the heads for pairs that the checkpoint has, and lets the others start from its classifier
/// if that fits. Says which heads are new, and what becomes of the classifier. `origin` is for messages.
pub(crate) fn load_or_reuse(
    model: &mut Model,
    trained: &[&Head],
    evaluated: &[&Head],
    origin: &Path,
) -> Result<()> {
    let scoring = [super::relevance(), super::ranking()];
    let mut missing = Vec::new();
    for head in scoring.iter().map(Objective::head) {
        let is_needed = includes(trained, head) || includes(evaluated, head);
        if is_needed && !model.load_head(head, origin)? {
            missing.push(head);
        }
    }
    let kept = start_from_classifier(model, &missing, origin)?;
    missing.retain(|head| includes(trained, head) && !includes(&kept, head));

    let name = origin.display();
    let classifier = StockHead::describe(&model.config);
    for task in missing.iter().map(|head| head.name) {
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

/// Returns those of `heads` that now have the weights of the checkpoint's classifier.
fn start_from_classifier<'a>(
    model: &mut Model,
    heads: &[&'a Head],
    origin: &Path,
) -> Result<Vec<&'a Head>> {
    let Ok(Some(stored)) = StockHead::of(&model.config) else { return Ok(Vec::new()) };
    let Some(map) = stored.as_one_score() else { return Ok(Vec::new()) };
    let gives_logits = stored.output != Output::Value;
    // A regressor's values may be on any scale, so they cannot stand for logits.
    let fitting = heads.iter().filter(|head| gives_logits || super::predicts_values(head));
    let fitting = Vec::from_iter(fitting.copied());
    if !model.reuse_classifier(&fitting, &map, origin)? {
        return Ok(Vec::new());
    }
    for head in &fitting {
        console::note(format_args!("model: the {} head starts as the model's own", head.name));
        if gives_logits && super::predicts_values(head) {
            console::warn(format_args!(
                "{}: its scores are logits, which {} pulls to the labels' scale; for labels from 0 \
                 to 1, write the shards with --task relevance",
                origin.display(),
                head.name
            ));
        }
    }
    Ok(fitting)
}
