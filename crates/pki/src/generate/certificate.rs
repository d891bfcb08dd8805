use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose,
};
use time::OffsetDateTime;

use super::random_bytes;
use crate::certificate::DAY;
use crate::{Certificate, CertifiedKey, Error, PrivateKey};

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(3650 * DAY);
const CLOCK_SKEW: time::Duration = time::Duration::HOUR;

impl CertifiedKey {
    /// Signs a client certificate with this authority. Kubernetes takes `name` as the user, and both
    /// Kubernetes and Talos take `group` as what the user may do.
    pub fn issue_client(
        &self,
        name: Option<&str>,
        group: &str,
        now: SystemTime,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        self.issue(name, Some(group), now, lifetime)
    }

    pub(crate) fn issue(
        &self,
        name: Option<&str>,
        group: Option<&str>,
        now: SystemTime,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let signer = self.key.key_pair()?;
        let key = if signer.is_compatible(&rcgen::PKCS_ED25519) {
            PrivateKey::generate_ed25519()?
        } else {
            PrivateKey::generate_p256()?
        };
        let mut params = base_params(now, lifetime)?;
        if let Some(group) = group {
            params
                .distinguished_name
                .push(DnType::OrganizationName, group);
        }
        if let Some(name) = name {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let subject = key.key_pair()?;
        let signed = Issuer::from_ca_cert_pem(self.certificate.pem(), signer)
            .and_then(|issuer| params.signed_by(&subject, &issuer))
            .map_err(|_| Error::Crypto("sign a client certificate"))?;
        Ok(Self {
            certificate: Certificate::from_der(signed.der())?,
            key,
        })
    }

    /// An authority as k3s and kubeadm make them: known by its common name.
    pub(crate) fn named_authority(name: &str, now: SystemTime) -> Result<Self, Error> {
        let mut params = authority_params(now)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
        Self::self_signed(&params, PrivateKey::generate_p256()?)
    }

    /// An authority as Talos makes them: known by its organization, if at all.
    pub(crate) fn talos_authority(
        organization: Option<&str>,
        key: PrivateKey,
        now: SystemTime,
    ) -> Result<Self, Error> {
        let mut params = authority_params(now)?;
        if let Some(organization) = organization {
            params
                .distinguished_name
                .push(DnType::OrganizationName, organization);
        }
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        Self::self_signed(&params, key)
    }

    fn self_signed(params: &CertificateParams, key: PrivateKey) -> Result<Self, Error> {
        let signed = params
            .self_signed(&key.key_pair()?)
            .map_err(|_| Error::Crypto("sign a certificate authority"))?;
        Ok(Self {
            certificate: Certificate::from_der(signed.der())?,
            key,
        })
    }
}

fn authority_params(now: SystemTime) -> Result<CertificateParams, Error> {
    let mut params = base_params(now, AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyCertSign,
    ];
    Ok(params)
}

fn base_params(now: SystemTime, lifetime: Duration) -> Result<CertificateParams, Error> {
    let (not_before, not_after) =
        validity(now, lifetime).ok_or(Error::Crypto("date a certificate: check the clock"))?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.serial_number = Some(random_bytes::<16>()?.to_vec().into());
    params.not_before = not_before;
    params.not_after = not_after;
    Ok(params)
}

fn validity(now: SystemTime, lifetime: Duration) -> Option<(OffsetDateTime, OffsetDateTime)> {
    let seconds = now.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
    let now = OffsetDateTime::from_unix_timestamp(seconds.try_into().ok()?).ok()?;
    Some((
        now.checked_sub(CLOCK_SKEW)?,
        now.checked_add(lifetime.try_into().ok()?)?,
    ))
}
