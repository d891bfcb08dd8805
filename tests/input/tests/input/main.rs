//! Files that users hand in, followed through every crate that reads them offline.
#![cfg(test)]

mod limits;
mod saved;
mod text;

use keelwright_input_tests::TARGETS;

/// A fuzzer that starts from refused inputs never gets past the reader.
#[test]
fn every_fuzz_target_accepts_its_seeds_and_refuses_rubbish() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(seeds.len() >= 4, "{}", target.name);
        for seed in seeds {
            assert!(
                (target.read)(&seed),
                "{}: {}",
                target.name,
                String::from_utf8_lossy(&seed)
            );
        }
        assert!(!(target.read)(b"\x01rubbish: ["), "{}", target.name);
        let program = format!("fuzz/src/bin/{}.rs", target.name);
        let program = String::from_utf8(keelwright_input_tests::repository_file(&program)).unwrap();
        assert!(program.contains(&format!("::{}.read", target.name.to_uppercase())));
    }
}
