//! The certificate signing requests by which a kubelet joins.

use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::machines::ViolationKind;
use crate::machines::kube::{Kubelet, Store, has_condition};
use crate::machines::state::State;
use crate::machines::text::{JsonExt, encode_base64, short_digest};

const KIND: &str = "CertificateSigningRequest";
const BOOTSTRAPPER: &str =
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
/// A machine that is none of the cluster's, but has got hold of the bootstrapper's credentials.
const STRANGER: &str = "stranger";

fn name_of(machine: &str, signer: &str) -> String {
    format!("csr-{}", short_digest([machine, signer].concat()))
}

/// Asks for a client certificate and, once that is approved, for a serving one. Returns whether
/// the kubelet has its client certificate.
pub(super) fn enrol(store: &mut Store, machine: &str, kubelet: &Kubelet, approved: bool) -> bool {
    let client = name_of(machine, CLIENT_SIGNER);
    if store.get(KIND, "", &client).is_none() {
        submit(store, request(&client, &kubelet.name, None), approved);
    }
    if !store
        .get(KIND, "", &client)
        .is_some_and(|request| has_condition(request, "Approved"))
    {
        return false;
    }
    let names = kubelet
        .addresses
        .iter()
        .map(ToString::to_string)
        .chain([kubelet.name.clone()])
        .collect();
    submit(
        store,
        request(
            &name_of(machine, SERVING_SIGNER),
            &kubelet.name,
            Some(names),
        ),
        approved,
    );
    true
}

pub(super) fn add_foreign_csr(store: &mut Store) {
    submit(
        store,
        request(&name_of(STRANGER, CLIENT_SIGNER), STRANGER, None),
        false,
    );
}

pub(in crate::machines) fn watch_approvals(state: &mut State, cluster: &str) {
    let name = name_of(STRANGER, CLIENT_SIGNER);
    if state
        .store(cluster)
        .get(KIND, "", &name)
        .is_some_and(|request| has_condition(request, "Approved"))
    {
        state.store(cluster).remove(KIND, "", &name);
        state.report(ViolationKind::StrangerAdmitted, STRANGER, None);
    }
}

fn submit(store: &mut Store, request: Result<Value, rcgen::Error>, approved: bool) {
    // A kubelet that cannot make its request asks for nothing.
    let Ok(mut request) = request else { return };
    if approved {
        request.set(
            &["status", "conditions"],
            json!([{"type": "Approved", "status": "True"}]),
        );
    }
    store.create(request);
}

/// A request for a serving certificate with these names, or else for a client certificate.
fn request(name: &str, node: &str, serving: Option<Vec<String>>) -> Result<Value, rcgen::Error> {
    let user = format!("system:node:{node}");
    let (signer, requester, usage) = match serving {
        Some(_) => (SERVING_SIGNER, user.as_str(), "server auth"),
        None => (CLIENT_SIGNER, BOOTSTRAPPER, "client auth"),
    };
    let mut params = CertificateParams::new(serving.unwrap_or_default())?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "system:nodes");
    params
        .distinguished_name
        .push(DnType::CommonName, user.as_str());
    let pem = params.serialize_request(&KeyPair::generate()?)?.pem()?;
    Ok(json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": KIND, "metadata": {"name": name}, "status": {},
        "spec": {"request": encode_base64(pem), "signerName": signer, "username": requester, "usages": ["digital signature", usage]},
    }))
}
