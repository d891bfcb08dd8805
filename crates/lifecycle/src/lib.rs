#![doc = include_str!("../README.md")]

mod addons;
mod change;
mod context;
mod decide;
mod distribution;
mod error;
mod event;
mod guests;
mod intent;
mod k3s;
mod kube;
mod kubeadm;
mod marker;
mod openshift;
mod project;
mod reach;
mod record;
mod run;
mod session;
mod talos;
mod upkeep;
mod wait;

pub use keelwright_providers::{Action, Connection, Kept, Pace, Price, Transport};
pub use tokio_util::sync::CancellationToken;

pub use self::change::{Change, Reason};
pub use self::error::{Error, Result};
pub use self::event::Event;
pub use self::intent::Intent;
pub use self::project::{LockPolicy, Project, Rendered, Report};
pub use self::session::{
    Backup, CertificateStatus, Holder, NodeStatus, Outcome, Plan, Session, Shell, Status,
    Supervision, Terminal,
};
