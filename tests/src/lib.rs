//! What the tests that cross crates share: small clusters, a way to run one against the sandbox,
//! and the whole life that every provider and distribution must get through.

#![expect(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

pub mod foreign;
mod life;
mod outside;
mod shape;
mod trial;

pub use self::life::whole_life;
pub use self::outside::OutsideCloud;
pub use self::shape::Shape;
pub use self::trial::{Trial, listed};
