//! Checks a cluster file and lists its nodes: `cargo run --example check -- cluster.yaml`.

use std::io::Write;

use keelwright_model::Source;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a cluster file")?;
    let source = Source::new(std::fs::read(&path)?);
    let mut out = std::io::stdout();
    match source.cluster() {
        Ok(cluster) => {
            for node in cluster.nodes() {
                writeln!(out, "{} ({})", node.name, node.role)?;
            }
            Ok(())
        }
        Err(problems) => {
            for problem in &problems.0 {
                let at = source.locate(problem);
                writeln!(out, "{path}:{}:{}: {problem}", at.line, at.column)?;
            }
            Err("the file is not valid".into())
        }
    }
}
