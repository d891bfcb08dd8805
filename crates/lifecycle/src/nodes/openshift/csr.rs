//! Which certificate signing requests come from our own machines.
//!
//! Approving one admits its author to the cluster as a node, so anything in doubt is left pending.

use std::net::IpAddr;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer as _;
use x509_parser::x509::AttributeTypeAndValue;

const BOOTSTRAPPER: &str =
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
const NODE_PREFIX: &str = "system:node:";
const NODE_GROUP: &str = "system:nodes";

/// The `spec` of a CertificateSigningRequest.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Request {
    /// A PEM-encoded PKCS#10 request, in base64.
    request: String,
    signer_name: String,
    /// Who sent it, as the API server authenticated them.
    username: String,
}

/// A machine of ours that runs.
pub(super) struct Requester {
    pub(super) name: String,
    pub(super) addresses: Vec<IpAddr>,
    /// Whether a Node of this name exists.
    pub(super) registered: bool,
}

/// What the signed part of a request asks to be certified.
struct Claim {
    user: String,
    names: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl Request {
    /// The machine that this request is a proper one for.
    pub(super) fn requester<'a>(&self, machines: &'a [Requester]) -> Option<&'a Requester> {
        let claim = self.claim()?;
        let node = claim.user.strip_prefix(NODE_PREFIX)?;
        let machine = machines.iter().find(|machine| machine.name == node)?;
        let proper = match self.signer_name.as_str() {
            // Every worker holds the bootstrapper's token, so it may only claim a name that is free.
            CLIENT_SIGNER => {
                self.username == BOOTSTRAPPER
                    && !machine.registered
                    && claim.names.is_empty()
                    && claim.addresses.is_empty()
            }
            SERVING_SIGNER => {
                self.username == claim.user
                    && claim.names.iter().all(|name| name == node)
                    && claim
                        .addresses
                        .iter()
                        .all(|address| machine.addresses.contains(address))
            }
            _ => false,
        };
        proper.then_some(machine)
    }

    pub(super) fn is_for_serving(&self) -> bool {
        self.signer_name == SERVING_SIGNER
    }

    fn claim(&self) -> Option<Claim> {
        let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(&self.request).ok()?).ok()?;
        let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
        let subject = &request.certification_request_info.subject;
        if only(subject.iter_organization())? != NODE_GROUP {
            return None;
        }
        let mut claim = Claim {
            user: only(subject.iter_common_name())?.to_owned(),
            names: Vec::new(),
            addresses: Vec::new(),
        };
        for extension in request.requested_extensions().into_iter().flatten() {
            let ParsedExtension::SubjectAlternativeName(alternatives) = extension else {
                continue;
            };
            for name in &alternatives.general_names {
                match name {
                    GeneralName::DNSName(name) => claim.names.push((*name).to_owned()),
                    GeneralName::IPAddress(octets) => claim.addresses.push(address(octets)?),
                    _ => return None,
                }
            }
        }
        Some(claim)
    }
}

fn only<'a>(mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> Option<&'a str> {
    let first = values.next()?.as_str().ok()?;
    values.next().is_none().then_some(first)
}

fn address(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from))
        .ok()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn request(signer: &str, sender: &str, node: &str, group: &str, names: &[&str]) -> Request {
        let mut params =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())
                .unwrap();
        params.distinguished_name = DistinguishedName::new();
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        params
            .distinguished_name
            .push(DnType::CommonName, format!("{NODE_PREFIX}{node}"));
        let pem = params
            .serialize_request(&KeyPair::generate().unwrap())
            .unwrap()
            .pem()
            .unwrap();
        Request {
            request: BASE64_STANDARD.encode(pem),
            signer_name: signer.into(),
            username: sender.into(),
        }
    }

    fn approved(request: &Request) -> bool {
        let machine = |name: &str, address: &str, registered| Requester {
            name: name.into(),
            addresses: vec![address.parse().unwrap()],
            registered,
        };
        request
            .requester(&[
                machine("new", "10.0.1.11", false),
                machine("old", "10.0.1.12", true),
            ])
            .is_some()
    }

    #[test]
    fn a_client_certificate_goes_only_to_our_machines_that_have_yet_to_join() {
        assert!(approved(&request(
            CLIENT_SIGNER,
            BOOTSTRAPPER,
            "new",
            NODE_GROUP,
            &[]
        )));
        assert!(!approved(&request(
            CLIENT_SIGNER,
            BOOTSTRAPPER,
            "old",
            NODE_GROUP,
            &[]
        )));
        assert!(!approved(&request(
            CLIENT_SIGNER,
            BOOTSTRAPPER,
            "stranger",
            NODE_GROUP,
            &[]
        )));
        assert!(!approved(&request(
            CLIENT_SIGNER,
            "someone",
            "new",
            NODE_GROUP,
            &[]
        )));
        assert!(!approved(&request(
            CLIENT_SIGNER,
            BOOTSTRAPPER,
            "new",
            "system:masters",
            &[]
        )));
        assert!(!approved(&request(
            "kubernetes.io/kube-apiserver-client",
            BOOTSTRAPPER,
            "new",
            NODE_GROUP,
            &[]
        )));
    }

    #[test]
    fn a_serving_certificate_holds_only_the_senders_own_names() {
        let serving = |sender, names| request(SERVING_SIGNER, sender, "old", NODE_GROUP, names);
        assert!(approved(&serving("system:node:old", &["old", "10.0.1.12"])));
        assert!(!approved(&serving(
            "system:node:new",
            &["old", "10.0.1.12"]
        )));
        assert!(!approved(&serving(
            "system:node:old",
            &["old", "10.0.1.11"]
        )));
        assert!(!approved(&serving(
            "system:node:old",
            &["old", "api-int.forge.example.com"]
        )));
    }

    #[test]
    fn an_unreadable_request_stays_pending() {
        let unreadable = Request {
            request: "bm90IFBFTQ==".into(),
            signer_name: CLIENT_SIGNER.into(),
            username: BOOTSTRAPPER.into(),
        };
        assert!(!approved(&unreadable));
    }
}
