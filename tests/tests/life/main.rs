//! Whole clusters, built and changed by the real providers and lifecycle against the sandbox.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Makes a module of tests for each provider and distribution, one for each of the scenarios.
///
/// A plain `cargo test` runs those of the first, or of `all` or `none`. CI runs the rest too, with `--ignored`.
macro_rules! scenarios {
    (all $($module:ident: $provider:ident $distribution:ident),+ => $scenarios:tt) => {
        $(scenarios!(@module false, $module $provider $distribution $scenarios);)+
    };
    (none $($module:ident: $provider:ident $distribution:ident),* => $scenarios:tt) => {
        $(scenarios!(@module true, $module $provider $distribution $scenarios);)*
    };
    ($first:ident: $on:ident $with:ident $(, $module:ident: $provider:ident $distribution:ident)* => $scenarios:tt) => {
        scenarios!(all $first: $on $with => $scenarios);
        scenarios!(none $($module: $provider $distribution),* => $scenarios);
    };
    (@module $ignored:tt, $module:ident $provider:ident $distribution:ident [$($scenario:ident),+ $(,)?]) => {
        mod $module {
            use keelwright_model::{DistributionKind, ProviderKind};
            $(
                #[tokio::test]
                #[cfg_attr($ignored, ignore = "slow")]
                async fn $scenario() {
                    let shape = keelwright_tests::Shape(ProviderKind::$provider, DistributionKind::$distribution);
                    Box::pin(super::$scenario(shape)).await;
                }
            )+
        }
    };
}

mod adopt;
mod autoscale;

mod access_path;
mod azure;
mod azure_dns;
mod change;
mod crash;
mod data;
mod dead_ends;
mod edits;
mod encryption;
mod every_key;
mod existing;
mod foreign;
mod gates;
mod hetzner;
mod identity;
mod k3s;
mod kubeadm;
mod lag;
mod linux;
mod manifests;
mod mixed;
mod openshift;
mod outbound;
mod released;
mod repair;
mod safety;
mod scale;
mod second_year;
mod stale;
mod strangers;
mod talos;
mod team;
mod watch;
mod weather;
mod whole;
