#![doc = include_str!("../README.md")]

mod attachments;
mod cluster;
mod problem;
mod spec;
mod stage;
mod value;

pub use attachments::{Attachment, AttachmentKind, Attachments};
pub use cluster::{ApiFront, Cluster, Installation, Node, NodePatch, Pool, WayIn};
pub use problem::{KeyPath, Problem, Problems, Severity};
pub use spec::*;
pub use stage::Stage;
pub use value::{
    AddressRange, Cidr, InvalidValue, OneOrMany, Patch, PortRange, Shorthand, Size, Taint,
    TaintEffect, Version, Vip,
};
