//! What each phase of a rotation takes on each distribution, and the parts that concern no single node.

use std::collections::BTreeSet;

use keelwright_model::{Distribution, DistributionKind, releases};
use keelwright_netplan::Encryption;
use keelwright_pki::{Phase, Secrets, Subject};
use keelwright_planner::{Drift, Effect, Pass, Rotation};
use serde_json::{Value, json};

use crate::kube::{Api, Kube};
use crate::project::signature;
use crate::reach::Context;
use crate::wait::{Poll, minutes};
use crate::{Error, Refusal, Result};
use keelwright_model::Cluster;

const PUBLISHED_AUTHORITIES: &str = "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
/// API servers only ever add to the authorities in it, and make it anew when it is gone.
const FOR_EXTENSIONS: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

/// What is left of the rotation of `subject`, which may not have begun.
pub(crate) fn of(cx: &Context, subject: Subject) -> Result<Rotation> {
    let reached = match cx.secrets()?.rotation() {
        Some((other, _)) if other != subject => {
            return Err(Refusal::OtherRotation {
                subject: other.as_str(),
            }
            .into());
        }
        Some((_, phase)) => Some(phase),
        None => ensure_possible(cx, subject).map(|()| None)?,
    };
    let pass = |phase| pass(cx.cluster(), subject, phase);
    let ahead = [Phase::Trust, Phase::Switch, Phase::Distrust]
        .into_iter()
        .filter(|it| Some(*it) > reached);
    Ok(Rotation {
        subject: subject.as_str().to_owned(),
        reached: reached.map(pass),
        ahead: ahead.map(pass).collect(),
    })
}

fn ensure_possible(cx: &Context, subject: Subject) -> Result<()> {
    let (cluster, secrets) = (cx.cluster(), cx.secrets()?);
    let (why, fix) = match (subject, cluster.distribution()) {
        (Subject::Ssh, _) if !cx.owns_machines() => (
            "existing machines are reached with your own keys",
            "edit their authorized keys",
        ),
        (Subject::ServiceAccounts | Subject::Ca, Distribution::K3s(k3s))
            if !releases::k3s_loads_saved_keys(&k3s.version) =>
        {
            (
                "this k3s hands a restarting server the old keys",
                "upgrade k3s first",
            )
        }
        (Subject::Encryption, Distribution::K3s(_))
            if cluster.control_planes().any(|it| {
                it.k3s
                    .options
                    .get("secrets-encryption-provider")
                    .is_some_and(|it| it == "secretbox")
            }) =>
        {
            (
                "k3s rotates a secretbox key only in one step",
                "run `k3s secrets-encrypt rotate-keys` on a server, and restart them all",
            )
        }
        (Subject::Encryption, _) if !holds_several_keys(cluster) => (
            "before 1.14, Talos holds only one key, and a new one would make every Secret unreadable",
            "upgrade Talos first",
        ),
        (Subject::Encryption, Distribution::Talos(_)) if secrets.encryption_keys().is_empty() => (
            "these secrets have no secretbox key",
            "rotate their AES-CBC key by hand",
        ),
        (Subject::Encryption, Distribution::Kubeadm(_))
            if keelwright_render::is_encryption_the_users(cluster) =>
        {
            (
                "the cluster file has an `encryption-provider-config` of its own",
                "edit that file",
            )
        }
        (Subject::Encryption, Distribution::K3s(_) | Distribution::Kubeadm(_))
            if cx.lock().encryption != Encryption::On
                || keelwright_render::k3s::stated_encryption(cluster) == Some(false) =>
        {
            (
                "Secrets are not encrypted yet",
                "let `keelwright apply` turn that on",
            )
        }
        _ => return Ok(()),
    };
    Err(Refusal::CannotRotate {
        subject: subject.as_str(),
        why,
        fix,
    }
    .into())
}

/// What to tell of a rotation that has not ended.
pub(crate) fn unfinished(secrets: &Secrets) -> Option<String> {
    let (subject, _) = secrets.rotation()?;
    Some(format!(
        "a rotation has not ended, so old keys may still be accepted: run `keelwright rotate {}`",
        subject.as_str()
    ))
}

/// Whether Talos can accept a second key for service accounts, and one for Secrets.
fn holds_several_keys(cluster: &Cluster) -> bool {
    !matches!(cluster.distribution(), Distribution::Talos(talos) if talos.version.minor() < releases::TALOS_SEVERAL_KEYS_MINOR)
}

fn pass(cluster: &Cluster, subject: Subject, phase: Phase) -> Pass {
    use DistributionKind::{K3s, Kubeadm, Talos};
    use Phase::{Distrust, Switch, Trust};
    use Subject::{Ca, Encryption, ServiceAccounts, Ssh, Tokens};
    let kind = cluster.distribution_kind();
    let (restart, reboot) = (Some(Effect::Restart), Some(Effect::Reboot));
    let (control_planes, workers) = match (kind, subject, phase) {
        (_, Ca, _) | (K3s, Tokens, Switch) => (restart, restart),
        (Talos, Tokens, Switch) => (reboot, reboot),
        (Talos, ServiceAccounts, Trust | Distrust) if !holds_several_keys(cluster) => (None, None),
        // An old key for Secrets stays, to read backups with.
        (Talos, Ssh, _) | (_, Tokens, _) | (Kubeadm | Talos, Encryption, Distrust) => (None, None),
        (_, Ssh, _) => (Some(Effect::Live), Some(Effect::Live)),
        (_, Encryption | ServiceAccounts, _) => (restart, None),
    };
    let purpose = match phase {
        Trust => "new keys are made, and accepted beside the old",
        Switch => "the new keys are used",
        Distrust => "the old keys are given up",
    };
    Pass {
        purpose: purpose.to_owned(),
        outdates_templates: subject == Ca || (subject, phase) == (Tokens, Switch),
        control_planes,
        workers,

        // Talos gives pods only the authority in use.
        restarts_pods: matches!(
            (kind, subject, phase),
            (Talos, Ca, Switch) | (K3s | Kubeadm, Ca, Trust) | (_, ServiceAccounts, Switch)
        ),
        rewrites_secrets: matches!(
            (kind, subject, phase),
            (Kubeadm | Talos, Encryption, Switch)
        ),
    }
}

/// Takes the secrets one phase on.
pub(crate) async fn advance(cx: &Context, subject: Subject) -> Result<()> {
    let secrets = cx.secrets()?;
    if secrets.rotation() == Some((Subject::Ca, Phase::Switch)) {
        for server in cx.control_planes().iter().filter(|it| !cx.is_retired(it)) {
            let api = cx.kube(server)?;
            let shown = cx
                .waiter
                .retry("the API's certificate", minutes(5), || api.certificate())
                .await?;
            if !shown.is_issued_by(secrets.kubernetes_ca()?) {
                return Err(Refusal::OldCertificateShown {
                    node: server.name.clone(),
                }
                .into());
            }
        }
    }
    cx.advance_rotation(subject)
}

/// Pods read the cluster's authorities as they start, and keep a token for up to an hour.
pub(crate) async fn restart_pods(cx: &Context) -> Result<()> {
    let (secrets, waiter) = (cx.secrets()?, &cx.waiter);
    let newest = match secrets.rotation() {
        Some((_, Phase::Trust)) => secrets.accepted().last().unwrap_or(&secrets),
        _ => &secrets,
    };
    let line = signature(newest.kubernetes_ca()?.pem()).unwrap_or_default();
    let is_published = || async {
        let published = Api::probe(cx, None)
            .await?
            .get::<Value>(PUBLISHED_AUTHORITIES)
            .await?;
        Ok(
            match published.is_none_or(|it| it.to_string().contains(line)) {
                true => Poll::Done(()),
                false => Poll::Pending("kube-root-ca.crt lacks the new authority".to_owned()),
            },
        )
    };
    waiter
        .until(
            "Kubernetes to tell pods of the new authority",
            minutes(5),
            is_published,
        )
        .await?;

    // With the same value, a rerun replaces no pod twice.
    let note = json!({"keelwright.dev/secrets-revision": secrets.revision().to_string()});
    let patch = json!({"spec": {"template": {"metadata": {"annotations": note}}}});
    let restart = || async {
        let (api, mut awaited) = (Api::probe(cx, None).await?, BTreeSet::new());
        if secrets
            .rotation()
            .is_some_and(|(subject, _)| subject == Subject::ServiceAccounts)
        {
            api.reissue_stored_tokens().await?;
        }
        for (path, workload) in api.workloads().await? {
            match api.merge(&path, &patch).await {
                Err(Error::Kubernetes { status: 404, .. }) => {}
                merged => merged?,
            }
            // One that was broken before must not keep the old keys alive.
            awaited.extend(workload.lack(0).is_none().then_some(path));
        }
        Ok(awaited)
    };
    let awaited = waiter
        .retry("the workloads to be restarted", minutes(5), restart)
        .await?;
    let have_restarted = || async {
        let workloads = Api::probe(cx, None).await?.workloads().await?;
        let lack = awaited.iter().find_map(|path| workloads.get(path)?.lack(0));
        Ok(lack.map_or(Poll::Done(()), Poll::Pending))
    };
    waiter
        .until("the pods to be replaced", minutes(30), have_restarted)
        .await
}

/// The objects by which keys that have been given up would still get in. An older backup brings them back.
async fn leftovers(cx: &Context, api: &Kube<'_>) -> Result<Vec<String>> {
    let (secrets, mut found) = (cx.secrets()?, Vec::new());
    let given_up = |parts: fn(&Secrets) -> Vec<&str>| {
        let accepted = BTreeSet::from_iter(secrets.accepted().flat_map(parts));
        BTreeSet::from_iter(
            secrets
                .generations()
                .flat_map(parts)
                .filter(|it| !accepted.contains(it)),
        )
    };
    let authorities = given_up(|it| {
        it.authorities()
            .into_iter()
            .filter_map(|(_, it)| signature(it.certificate.pem()))
            .collect()
    });
    if !authorities.is_empty() {
        let listed = api
            .get::<Value>(FOR_EXTENSIONS)
            .await?
            .unwrap_or_default()
            .to_string();
        found.extend(
            authorities
                .iter()
                .any(|it| listed.contains(it))
                .then(|| FOR_EXTENSIONS.to_owned()),
        );
    }
    for id in given_up(|it| {
        it.talos()
            .ok()
            .and_then(|it| it.bootstrap_token.expose().split('.').next())
            .into_iter()
            .collect()
    }) {
        let path = format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{id}");
        found.extend(api.get::<Value>(&path).await?.map(|_| path));
    }
    Ok(found)
}

pub(crate) async fn drift(cx: &Context, api: &Kube<'_>) -> Result<Option<Drift>> {
    Ok((!leftovers(cx, api).await?.is_empty())
        .then(|| Drift::new("what still accepts old keys", Effect::Live)))
}

pub(crate) async fn delete_leftovers(cx: &Context, api: &Kube<'_>) -> Result<()> {
    for path in leftovers(cx, api).await? {
        api.delete(&path).await?;
    }
    Ok(())
}
