#![doc = include_str!("../README.md")]

mod certificate;
#[cfg(feature = "age")]
mod encryption;
mod error;
#[cfg(feature = "generate")]
mod generate;
mod k3s;
mod key;
mod kubeadm;
#[cfg(any(test, not(feature = "generate")))]
mod public_key;
mod secret;
mod secrets;
mod ssh;
mod talos;
mod token;

pub use certificate::{Certificate, CertifiedKey};
#[cfg(feature = "age")]
pub use encryption::{Identities, Recipients, is_encrypted};
pub use error::Error;
pub use k3s::K3sSecrets;
pub use key::PrivateKey;
pub use kubeadm::KubeadmSecrets;
pub use secret::Secret;
pub use secrets::{Phase, Profile, Secrets, Subject};
pub use ssh::SshKey;
pub use talos::TalosSecrets;
pub use token::BootstrapToken;
