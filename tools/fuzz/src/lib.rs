//! The targets of `just fuzz`. An input's first byte chooses a file or a layout, and the rest is
//! its content. A target panics if a parser does, or if it accepts what later code cannot use.

mod manifests;
mod rows;
mod vocabulary;

/// A parser, with inputs to start from.
pub struct Target {
    /// Its name for `just fuzz`.
    pub name: &'static str,
    /// Returns whether the input was accepted.
    pub run: fn(usize, &[u8]) -> bool,
    /// Inputs that are.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub static TARGETS: [Target; 3] = [
    Target { name: "vocabulary", run: vocabulary::run, seeds: vocabulary::seeds },
    Target { name: "manifests", run: manifests::run, seeds: manifests::seeds },
    Target { name: "rows", run: rows::run, seeds: rows::seeds },
];

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(testkit::repository("fixtures/formats/1").join(name)).unwrap()
}

fn seed(choice: usize, content: &[u8]) -> Vec<u8> {
    [&[choice as u8], content].concat()
}

#[test]
fn the_seeds_are_accepted_and_noise_is_not() {
    for Target { name, run, seeds } in &TARGETS {
        for seed in seeds() {
            assert!(run(seed[0].into(), &seed[1..]), "{name} {}", seed[0]);
        }
        assert!(!run(0, &[0xfe; 99]), "{name}");
    }
}
