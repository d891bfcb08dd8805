//! The steps in which a cluster comes into being.

use crate::value::keyword;

keyword! {
    /// A step of an `apply`. Stages compare in the order in which they run.
    #[non_exhaustive]
    pub enum Stage {
        /// Networks, firewalls, load balancers, images and the bastion.
        #[default]
        Network = "network",
        /// The temporary machine of a distribution that needs one.
        Bootstrap = "bootstrap",
        /// Control-plane nodes.
        ControlPlane = "controlPlane",
        /// Worker nodes.
        Workers = "workers",
        /// Network plugin, cloud controller, storage and charts.
        Addons = "addons",
        /// Removal of what is no longer wanted.
        Cleanup = "cleanup",
    }
}
