//! A connection to one node, and what its failures mean.

use std::time::Duration;

use prost::Message;
use tonic::{Code, Status};

use super::channel::{self, Channel};
use super::messages::{Data, Replies};
use crate::{Error, Result};

pub(super) const BRIEF: Duration = Duration::from_secs(30);
/// A call's failure, before it is known whether its code matters to the caller.
pub(super) struct Failure {
    pub(super) method: &'static str,
    pub(super) status: Status,
}

pub(in crate::nodes::talos) struct Client {
    pub(super) node: String,
    channel: Channel,
}

impl Client {
    pub(super) fn new(node: &str, channel: Channel) -> Self {
        Self {
            node: node.to_owned(),
            channel,
        }
    }

    pub(super) async fn download<Q: Message + 'static>(
        &self,
        method: &'static str,
        request: Q,
        limit: Duration,
    ) -> Result<Vec<u8>> {
        let chunks: Vec<Data> = self
            .exchange(method, vec![request], limit)
            .await
            .map_err(|failure| self.error(&failure))?;
        let mut bytes = Vec::new();
        for chunk in chunks {
            channel::check(chunk.metadata)
                .map_err(|status| self.error(&Failure { method, status }))?;
            bytes.extend(chunk.bytes);
        }
        Ok(bytes)
    }

    pub(super) async fn call<Q: Message + 'static, A: Message + Default>(
        &self,
        method: &'static str,
        request: Q,
    ) -> Result<A> {
        self.unary(method, request, BRIEF)
            .await
            .map_err(|failure| self.error(&failure))
    }

    pub(super) async fn unary<Q: Message + 'static, A: Message + Default>(
        &self,
        method: &'static str,
        request: Q,
        limit: Duration,
    ) -> Result<A, Failure> {
        self.request(method, vec![request], limit).await
    }

    pub(super) async fn request<Q: Message + 'static, A: Message + Default>(
        &self,
        method: &'static str,
        requests: Vec<Q>,
        limit: Duration,
    ) -> Result<A, Failure> {
        let replies: Vec<Replies> = self.exchange(method, requests, limit).await?;
        channel::sole_message(&replies).map_err(|status| Failure { method, status })
    }

    pub(super) async fn exchange<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        method: &'static str,
        requests: Vec<Q>,
        limit: Duration,
    ) -> Result<Vec<A>, Failure> {
        let replies = self.channel.exchange(method, requests, limit).await;
        let code = replies.as_ref().map_or_else(Status::code, |_| Code::Ok);
        tracing::debug!(machine = self.node, method, ?code, "talos");
        replies.map_err(|status| Failure { method, status })
    }

    pub(super) fn tolerate(&self, outcome: Result<(), Failure>, harmless: &[Code]) -> Result<()> {
        match outcome {
            Err(failure) if !harmless.contains(&failure.status.code()) => Err(self.error(&failure)),
            _ => Ok(()),
        }
    }

    pub(super) fn error(&self, Failure { method, status }: &Failure) -> Error {
        let call = method.rsplit('/').next().unwrap_or(method);
        let subject = format!("{call} of the Talos API on {}", self.node);
        if may_pass(status) {
            Error::unreachable(&subject, status.message())
        } else {
            Error::unexpected(subject, status.message())
        }
    }
}

fn is_transport(code: Code) -> bool {
    matches!(
        code,
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled
    )
}

/// Talos gives no code to errors from etcd, and says "yet" of what a booting node cannot do.
pub(super) fn may_pass(status: &Status) -> bool {
    let says = |words: &[&str]| words.iter().any(|word| status.message().contains(word));
    match status.code() {
        Code::FailedPrecondition => says(&["yet", "in progress", "is rebooting"]),
        Code::Unknown => says(&["etcd", "deadline", "leader", "mutex"]),
        code => is_transport(code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passing_conditions_are_retried() {
        assert!(may_pass(&Status::failed_precondition(
            "time is not in sync yet"
        )));
        assert!(may_pass(&Status::unknown("etcdserver: no leader")));
        assert!(!may_pass(&Status::failed_precondition(
            "bootstrap can only be performed on a control plane node"
        )));
        assert!(!may_pass(&Status::unknown(
            "error validating installer image"
        )));
    }
}
