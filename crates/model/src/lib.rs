#![doc = include_str!("../README.md")]

mod action;
mod attachments;
mod azure_names;
mod cluster;
mod conventions;
pub mod limits;
mod platform;
mod problem;
mod read;
pub mod references;
pub mod releases;
mod spec;
mod stage;
mod starter;
mod validate;
mod value;
mod warning;

pub use action::Action;
pub use attachments::{Attachment, AttachmentKind, Attachments};
pub use azure_names::AzureNames;
pub use cluster::{
    API_PORT, AccessPath, ApiFront, Cluster, Installation, Node, NodePatch, NodeSettings, Pool,
};
pub use conventions::{Conventions, Setup};
pub use platform::{Balancers, BootDisk, DiskMatch, Drivers, Layout, Links, Platform, PlatformKey};
pub use problem::{KeyPath, Problem, Problems, Severity};
pub use read::{Location, Source};
pub use releases::{STARTER_K3S, STARTER_KUBERNETES, STARTER_TALOS};
pub use spec::*;
pub use stage::Stage;
pub use starter::{SCHEMA_FILE, schema, starter, starter_allowing};
pub use value::{
    AddressRange, Cidr, InvalidValue, Manifest, OneOrMany, Patch, PortRange, Share, Shorthand,
    Size, Taint, TaintEffect, Version, Vip,
};
pub use warning::{Warning, WarningCode};
