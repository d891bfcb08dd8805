//! The crate as its users see it.

#![cfg(test)]

mod allocation;
mod audit;
mod brute_force;
#[cfg(feature = "cluster")]
mod cluster;
mod editing;
mod properties;

use std::net::IpAddr;

use keelwright_netplan::IpNet;
use proptest::test_runner::{Config, RngSeed};

fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// The same cases on every run, unless PROPTEST_RNG_SEED asks for others.
fn seeded(cases: u32) -> Config {
    let mut config = Config {
        failure_persistence: None,
        ..Config::with_cases(cases)
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(3);
    }
    config
}
