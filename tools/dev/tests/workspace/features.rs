//! CI builds with CUDA and MPI, so a test of a build without a feature could go unrun in silence.

use std::fs;

use testkit::repository;

const TRAINER: &str = "crates/burn-bert-mlm/tests/trainer";

#[test]
fn just_test_without_features_selects_every_test_that_needs_a_feature_off() {
    let recipes = fs::read_to_string(repository("tools/dev.just")).unwrap();
    assert!(recipes.contains("--test trainer ::a_build_without_\n"));
    let mut selected = 0;
    for dir in [TRAINER, "crates/bert-kernels/tests", "tools/dev/tests/workspace"] {
        for entry in repository(dir).read_dir().unwrap() {
            let path = entry.unwrap().path();
            let source = fs::read_to_string(&path).unwrap_or_default();
            let lines = Vec::from_iter(source.lines().map(str::trim));
            for window in lines.windows(3) {
                if window[0].starts_with("#[cfg(not(") && window[0].contains("feature") {
                    let is_selected =
                        dir == TRAINER && window[2].starts_with("fn a_build_without_");
                    assert!(is_selected, "{}: {window:?}", path.display());
                    selected += 1;
                }
            }
        }
    }
    assert!(selected > 0);
}
