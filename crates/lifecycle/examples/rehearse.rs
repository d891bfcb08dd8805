//! Builds, grows and destroys a cluster in the sandbox, with no account and nothing real made.
//! For a real cloud, pass `Connection::from_environment()` instead.

use std::io::{Write, stderr, stdout};

use keelwright_lifecycle::{
    Connection, Event, Intent, Pace, Project, Session, Supervision, Transport,
};
use keelwright_sandbox::{Options, Sandbox};

fn cluster_file(workers: usize) -> String {
    format!(
        "\
version: 1
name: demo
provider:
  hetzner:
    location: nbg1
distribution:
  k3s:
    version: v1.37.1+k3s1
access:
  allow: [203.0.113.0/24]
pools:
  - {{name: control, role: controlPlane, count: 1, machine: {{type: cx23}}}}
  - {{name: work, count: {workers}, machine: {{type: cx23}}}}
"
    )
}

fn show(event: Event) {
    if let Event::Finished(change, _) = event {
        writeln!(stderr(), "  {change}").ok();
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("cluster.yaml");
    let sandbox = Sandbox::open(folder.path().join("sandbox"), Options::default()).await?;
    let connection = Connection::new(sandbox.variables())
        .with_transport(Transport::through(sandbox.proxy()).trusting(sandbox.ca_pem()))
        .with_pace(Pace::scaled(0.01, 1.0));

    for (workers, intent) in [
        (1, Intent::apply()),
        (2, Intent::apply()),
        (2, Intent::destroy()),
    ] {
        std::fs::write(&file, cluster_file(workers))?;
        let supervision = Supervision::default().on_event(show);
        let session = Session::open(Project::open(&file)?, connection.clone(), supervision).await?;
        let plan = session.plan(intent).await?;
        writeln!(stdout(), "{} changes planned", plan.changes.len())?;
        session.execute(&plan).await?;
    }
    Ok(())
}
