#![doc = include_str!("../README.md")]

// Each folder imports only from those listed after it.
mod session;

mod execute;

mod observe;

mod nodes;

mod kube;

mod reach;

mod project;

mod batch;
mod error;
mod event;
mod excerpt;
mod record;
mod refusal;
mod report;
mod wait;

pub use keelwright_model::{Warning, WarningCode};
pub use keelwright_pki::Subject;
pub use keelwright_planner::{Action, Change, Line as Step, Reason, kind};
pub use keelwright_providers::{Connection, Difference, Kept, Pace, Price, Transport};
pub use tokio_util::sync::CancellationToken;

pub use self::error::{Error, Result};
pub use self::event::Event;
pub use self::project::{Backup, Grant, LockPolicy, Project, Rendered};
pub use self::refusal::Refusal;
pub use self::report::Report;
pub use self::session::{
    AddonStatus, Adoption, BackupStatus, CertificateStatus, Holder, Intent, MachineSummary,
    NodeStatus, Outcome, Plan, SavedPlan, Session, Shell, Status, Supervision, Terminal,
};
