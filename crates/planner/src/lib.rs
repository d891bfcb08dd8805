#![doc = include_str!("../README.md")]

mod audit;
mod intent;
mod plan;
mod planner;
mod refusal;
mod world;

pub use keelwright_model::{Action, Role, Stage};

pub use self::audit::{Finding, Rule, audit};
pub use self::intent::{Goal, Intent};
pub use self::plan::{Change, Gate, Line, Operation, Plan, Reason, Step, Voters, kind};
pub use self::planner::{plan, rebuilds};
pub use self::refusal::Refusal;
pub use self::world::{
    Addon, Bastion, Cause, CloudChange, Destination, Drift, Effect, Installation, Installed,
    Member, Node, NodeState, Observed, Origin, Pass, Pool, Readiness, Registration, Release,
    Rotation, Rules, World,
};
