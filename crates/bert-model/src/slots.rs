//! The weights' places in their flat buffer. They are in the order of the forward pass, so the
//! backward pass finishes the gradients from the end of theirs.

use std::collections::HashMap;
use std::sync::Arc;

use bert_kernels::Layout;

use crate::{Config, Head, Parameter};

/// The modules whose weights lie side by side, as do their biases, so that one product gives all.
const JOINED: [&str; 3] = [".query.", ".key.", ".value."];

pub(crate) struct Slots(HashMap<String, usize>);

impl Slots {
    pub(crate) fn new(config: &Config) -> (Self, Arc<Layout>) {
        let heads = Head::ALL.into_iter().flat_map(|head| head.parameters(config));
        let (mut slots, mut groups) = (HashMap::new(), Vec::new());
        for Parameter { name, shape, .. } in config.parameters().into_iter().chain(heads) {
            if slots.contains_key(&name) {
                continue;
            }
            let names = match name.contains(JOINED[0]) {
                true => JOINED.map(|module| name.replace(JOINED[0], module)).into(),
                false => vec![name],
            };
            groups.push(vec![shape; names.len()]);
            for name in names {
                slots.insert(name, slots.len());
            }
        }
        (Self(slots), Layout::new(groups))
    }

    pub(crate) fn of(&self, name: &str) -> usize {
        self.0[name]
    }
}
