//! Gives libFuzzer's inputs to the check in src/fuzz.rs that FUZZ_CHECK names.

#![no_main]

use std::sync::LazyLock;

use fanout::fuzz::{CHECKS, FuzzCheck};

static CHECK: LazyLock<FuzzCheck> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_CHECK").expect("FUZZ_CHECK is set");
    CHECKS.into_iter().find(|check| check.0 == name).expect("a check has that name").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    CHECK(input);
});
