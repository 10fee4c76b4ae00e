//! What a training step asks of a GPU.

#![cfg(feature = "wgpu")]

use testkit::Sandbox;

#[test]
fn a_step_does_not_wait_and_our_kernels_save_launches() {
    let [ours, plain] = ["", "--plain"].map(|flag| {
        Sandbox::default().run(&format!("bertsmith-dev count 1 2 16 --json {flag}")).ok().json()
    });
    assert_eq!(ours["waits"], 1, "only the read after the step may wait: {ours}");
    let [ours, plain] = [ours, plain].map(|counts| counts["launches"].as_u64().unwrap());
    assert!(ours > 0 && 3 * ours < 2 * plain, "{ours} against {plain}");
}
