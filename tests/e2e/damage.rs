//! Damaged binaries and recordings give an error or a marked result: no panic, hang or huge allocation.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::{GCC, Lab};

const LIMITS: &str = "ulimit -v 1000000 -t 20;";

/// Checks copies of `bytes` that are cut short, or have some bytes replaced.
fn for_damaged(bytes: &[u8], cases: u32, check: impl Fn(Vec<u8>)) {
    let value = prop_oneof![Just(0xff), Just(0), Just(0x7f), any::<u8>()];
    // Headers lie at the two ends of a file.
    let damage =
        (prop::option::weighted(0.2, any::<Index>()), prop::collection::vec((0..3, any::<Index>(), value), 1..24));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let check = |(cut, changes): (Option<Index>, Vec<(i32, Index, u8)>)| {
        let (mut copy, edge) = (bytes.to_vec(), bytes.len().min(2500));
        for (part, at, value) in changes.into_iter().filter(|_| cut.is_none()) {
            copy[[at.index(edge), bytes.len() - 1 - at.index(edge), at.index(bytes.len())][part as usize]] = value;
        }
        copy.truncate(cut.map_or(bytes.len(), |at| at.index(bytes.len())));
        check(copy);
        Ok(())
    };
    TestRunner::new(config).run(&damage, check).unwrap();
}

#[test]
fn damaged_binaries() {
    let lab = Lab::new();
    for flags in ["-O2", "-O2 -gz"] {
        for_damaged(&std::fs::read(GCC.with(flags).program("exceptions.cpp")).unwrap(), 200, |bytes| {
            lab.write("damaged", bytes);
            let listed = lab.run(&format!("{LIMITS} nesmik-trace list damaged"));
            assert!(listed.status == 0 || listed.status == 1 && listed.stderr.contains("error: "), "{}", listed.stderr);
        });
    }
}

#[test]
fn a_program_with_damaged_section_headers_runs_and_is_named() {
    let lab = Lab::new();
    lab.ok(&format!("head -c -500 {} >cut; chmod +x cut", GCC.program("steps.c")));
    lab.trace("-f 't_*' -- ./cut 3").ok().prints("path 3").says("cut is measured: it is not a whole");
}

#[test]
fn damaged_recordings() {
    let lab = Lab::new();
    lab.trace(&format!("-f 't_*' --level trace --record-only -- {} 1000 1000", GCC.program("steps.c"))).ok();
    let path = lab.ok("echo -n out/recording/*.nsk").stdout;
    let whole = std::fs::read(lab.path(&path)).unwrap();
    for_damaged(&whole, 100, |bytes| {
        lab.write(&path, &bytes);
        let converted = lab.run(&format!("{LIMITS} nesmik-trace convert out -b TALP,Default,HTML"));
        if converted.status != 0 {
            converted.exits(1).says("cannot read out/recording");
        } else if bytes != whole {
            crate::harness::traced_paths(&converted.says("the recording was cut short").stdout);
        }
    });
}
