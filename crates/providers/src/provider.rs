//! What a cloud implements.

use std::any::Any;
use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use keelwright_model::{Cluster, Problem};
use keelwright_netplan::Lock;
use secrecy::SecretString;
use serde::Serialize;

use crate::{Blueprint, Graph, Hold, Inventory, Located, ResourceChange, Result, Trace};

/// A cloud. It makes calls and classifies their errors; the [`Engine`](crate::Engine) decides.
///
#[doc = include_str!("provider.md")]
#[async_trait]
pub trait Provider: Any + Send + Sync {
    /// Lists what carries the cluster's mark, and who else holds names that it could want.
    async fn inventory(&self, blueprint: &Blueprint) -> Result<Inventory>;

    /// The resources that the cluster should have, worked out with no I/O.
    ///
    /// # Errors
    /// If the blueprint asks for something that the cloud does not have.
    fn graph(&self, blueprint: &Blueprint, inventory: &Inventory) -> Result<Graph>;

    /// Finds out, by reading alone, what would make `changes` fail. Not asked before a destroy.
    async fn preflight(
        &self,
        _blueprint: &Blueprint,
        _inventory: &Inventory,
        _changes: &[ResourceChange],
    ) -> Result<Preflight> {
        Ok(Preflight::default())
    }

    /// The hold on the cluster, if there is one.
    async fn read_hold(&self, blueprint: &Blueprint) -> Result<Option<Hold>>;

    /// Records a hold. If there is one, it must stay, and this should fail as "already exists".
    async fn place_hold(&self, blueprint: &Blueprint, hold: &Hold) -> Result<()>;

    /// Removes the hold, whoever has it.
    async fn clear_hold(&self, blueprint: &Blueprint) -> Result<()>;

    /// The clusters of this name that have resources here, for rebuilding a lost lock.
    async fn discover(&self, _cluster: &Cluster) -> Result<Vec<Trace>> {
        Ok(Vec::new())
    }

    /// Finds, by reading alone, the resources of a cluster that another tool made. `lock` has the id
    /// that they are to be marked with, and what an interrupted adoption has planned.
    ///
    /// While [`Lock::is_adopting`], the inventory takes them for ours, and the graph has them marked.
    async fn locate(&self, cluster: &Cluster, _lock: &Lock) -> Result<Located> {
        let mut located = Located::default();
        if cluster.platform().owns_machines {
            let cause = format!("machines on {} cannot be adopted", cluster.provider_kind());
            located.refuse(
                "provider",
                cause,
                "list them under the `existing` provider, which leaves the machines to you",
            );
        }
        Ok(located)
    }

    /// Takes our mark off what was adopted, and deletes what was made beside it.
    async fn disown(&self, _blueprint: &Blueprint) -> Result<()> {
        Ok(())
    }

    /// What the cloud controller and the CSI driver need, by the name of its variable.
    fn addon_credentials(&self) -> BTreeMap<String, SecretString> {
        BTreeMap::new()
    }

    /// How many resources may be worked on at once.
    fn concurrency(&self) -> usize {
        32
    }

    /// For how long the inventory and the hold may lack something that has just been made.
    fn list_lag(&self) -> Duration {
        Duration::ZERO
    }

    /// How many API requests have been made.
    fn requests(&self) -> u64;
}

/// What reading ahead of the first write has shown.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Preflight {
    /// Errors, which stop an apply, and warnings.
    pub problems: Vec<Problem>,
    /// The rights to write that the credential lacks. They are errors, except in a review.
    pub denials: Vec<Problem>,
    /// What the cluster will cost, where the API says.
    pub price: Option<Price>,
    /// Defaults that were chosen, for the lock to record.
    pub resolved: BTreeMap<String, String>,
}

/// A cluster's monthly price, without tax and traffic.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Price {
    /// The amount per month, with each autoscaled pool at its smallest.
    pub monthly: f64,
    /// The same with each at its largest, if there is one.
    #[serde(rename = "monthlyMax", skip_serializing_if = "Option::is_none")]
    pub monthly_max: Option<f64>,
    /// The amount per month of what exists now, counted as [`monthly`](Self::monthly) is.
    #[serde(rename = "monthlyBefore", skip_serializing_if = "Option::is_none")]
    pub monthly_before: Option<f64>,
    /// The currency's ISO 4217 code.
    pub currency: String,
}

impl Price {
    /// So much of `currency` per month.
    pub fn new(monthly: f64, currency: impl Into<String>) -> Self {
        Self {
            monthly,
            monthly_max: None,
            monthly_before: None,
            currency: currency.into(),
        }
    }
}
