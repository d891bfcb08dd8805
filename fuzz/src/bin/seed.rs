//! Writes each target's seeds to `corpus/TARGET`.

use std::fs;

// The instrumented crates call into libFuzzer.
use libfuzzer_sys as _;

fn main() -> std::io::Result<()> {
    for target in keelwright_input_tests::TARGETS {
        let folder = format!("corpus/{}", target.name);
        fs::create_dir_all(&folder)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(format!("{folder}/seed-{number}"), seed)?;
        }
    }
    Ok(())
}
