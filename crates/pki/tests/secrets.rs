//! Secrets as their users see them.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use age::secrecy::ExposeSecret;
use keelwright_pki::{Error, Identities, Profile, Recipients, Secrets, Subject, is_encrypted};
use x509_parser::parse_x509_certificate;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

#[test]
fn every_profile_survives_its_file_even_with_windows_line_ends() -> Outcome {
    for profile in [
        Profile::K3s,
        Profile::Kubeadm,
        Profile::Talos,
        Profile::SshOnly,
    ] {
        let secrets = Secrets::generate(profile, now())?;
        let text = secrets.to_yaml()?;
        let reopened = Secrets::from_yaml(text.expose().replace('\n', "\r\n").as_bytes())?;
        assert_eq!(reopened.profile(), profile);
        assert_eq!(reopened.fingerprint(), secrets.fingerprint());
        assert_eq!(reopened.to_yaml()?.expose(), text.expose());
    }
    Ok(())
}

#[test]
fn a_k3s_admin_is_signed_by_the_client_authority_for_a_year() -> Outcome {
    let secrets = Secrets::generate(Profile::K3s, now())?;
    let admin = secrets.issue_kubernetes_admin(now())?;
    let (_, leaf) = parse_x509_certificate(admin.certificate.der())?;
    let (_, authority) = parse_x509_certificate(secrets.k3s()?.client_ca.certificate.der())?;
    assert_eq!(
        leaf.subject().to_string(),
        "O=system:masters, CN=system:admin"
    );
    assert_eq!(leaf.issuer().as_raw(), authority.subject().as_raw());
    aws_lc_rs::signature::UnparsedPublicKey::new(
        &aws_lc_rs::signature::ECDSA_P256_SHA256_ASN1,
        &authority.public_key().subject_public_key.data,
    )
    .verify(leaf.tbs_certificate.as_ref(), &leaf.signature_value.data)?;
    assert_eq!(
        admin.certificate.not_after(),
        now() + Duration::from_secs(365 * 86_400)
    );
    Ok(())
}

#[test]
fn talos_keys_carry_the_labels_that_talos_signs_with() -> Outcome {
    let secrets = Secrets::generate(Profile::Talos, now())?;
    let talos = secrets.talos()?;
    assert!(
        talos
            .os_ca
            .key
            .expose_pem()
            .starts_with("-----BEGIN ED25519 PRIVATE KEY-----\nMC4CAQAwBQYDK2Vw")
    );
    assert!(
        talos
            .etcd_ca
            .key
            .expose_pem()
            .starts_with("-----BEGIN EC PRIVATE KEY-----\nMHcCAQEE")
    );
    assert!(
        talos
            .service_account_key
            .expose_pem()
            .starts_with("-----BEGIN RSA PRIVATE KEY-----")
    );
    let admin = secrets.issue_talos_admin(now())?;
    assert!(
        admin
            .key
            .to_standard_pem()
            .expose()
            .starts_with("-----BEGIN PRIVATE KEY-----")
    );
    Ok(())
}

#[test]
fn a_talos_bundle_is_taken_over_whole_unless_a_key_is_foreign() -> Outcome {
    let mut talos = Secrets::generate(Profile::Talos, now())?.talos()?.clone();
    let bundle = talos.to_bundle()?;
    let imported = Secrets::from_talos_bundle(bundle.expose().as_bytes())?;
    assert_eq!(imported.talos()?.to_bundle()?.expose(), bundle.expose());

    talos.kubernetes_ca.key = talos.etcd_ca.key.clone();
    let refused = Secrets::from_talos_bundle(talos.to_bundle()?.expose().as_bytes());
    assert!(
        matches!(refused, Err(Error::KeyMismatch("k8s"))),
        "{refused:?}"
    );
    Ok(())
}

#[test]
fn ssh_keys_differ_by_purpose_machine_and_generation() -> Outcome {
    let secrets = Secrets::generate(Profile::SshOnly, now())?;
    let keys = [
        secrets.ssh_client_key()?,
        secrets.boot_host_key("a", 0)?,
        secrets.host_key("a", 0)?,
        secrets.host_key("a", 1)?,
        secrets.host_key("b", 0)?,
    ];
    assert_eq!(
        keys.iter()
            .map(|key| &key.public)
            .collect::<BTreeSet<_>>()
            .len(),
        keys.len()
    );
    assert_eq!(
        secrets.host_key("a", 0)?.private.expose(),
        keys[2].private.expose()
    );
    Ok(())
}

#[test]
fn neither_debug_nor_an_error_shows_a_secret() -> Outcome {
    let secrets = Secrets::generate(Profile::K3s, now())?;
    let password = secrets.k3s()?.server_password.expose();
    let shown = format!("{secrets:?}");
    assert!(!shown.contains(password) && !shown.contains("PRIVATE KEY"));

    let text = secrets.to_yaml()?;
    for damaged in [
        text.expose().replace("serverPassword: ", "serverPassword:"),
        text.expose().replace("serverPassword", password),
        text.expose()
            .replace("version: 1", &format!("version: {password}")),
    ] {
        let error = Secrets::from_yaml(damaged.as_bytes()).unwrap_err();
        assert!(
            matches!(error, Error::Malformed { line: Some(_), .. }),
            "{error}"
        );
        assert!(!format!("{error} {error:?}").contains(password));
    }
    Ok(())
}

#[test]
fn a_newer_format_is_refused_by_its_version() {
    let error = Secrets::from_yaml(b"version: 3\nsomethingNew: {}\n").unwrap_err();
    assert!(
        matches!(
            error,
            Error::NewerFormat {
                found: 3,
                supported: 2
            }
        ),
        "{error}"
    );
}

#[test]
#[expect(deprecated, reason = "`age-keygen` makes classic keys by default")]
fn only_a_recipient_opens_an_encrypted_file() -> Outcome {
    let [ours, theirs] = [(); 2].map(|()| age::x25519::Identity::generate());
    let identities =
        |key: &age::x25519::Identity| Identities::parse(key.to_string().expose_secret().as_bytes());
    let recipients = Recipients::parse([ours.to_public().to_string()])?;
    for sealed in [
        recipients.encrypt(b"snapshot")?,
        recipients.encrypt_armored(b"snapshot")?,
    ] {
        assert!(is_encrypted(&sealed));
        assert_eq!(identities(&ours)?.decrypt(&sealed)?, b"snapshot");
        assert!(matches!(
            identities(&theirs)?.decrypt(&sealed),
            Err(Error::NotARecipient)
        ));
        assert!(
            identities(&ours)?
                .decrypt(&sealed[..sealed.len() - 3])
                .is_err()
        );
    }
    let pasted_private_key = Recipients::parse([ours.to_string().expose_secret()]).unwrap_err();
    assert!(!pasted_private_key.to_string().contains("AGE-SECRET-KEY"));
    Ok(())
}

/// The expected values come from Python's `hmac` and `cryptography`. If they change,
/// every operator is locked out of every node.
#[test]
fn a_version_1_file_keeps_its_ssh_keys_and_fingerprint() -> Outcome {
    let file = format!(
        "version: 1\nsshSeed: \"{}\"\ndistribution: sshOnly\n",
        "ab".repeat(32)
    );
    let secrets = Secrets::from_yaml(file.as_bytes())?;
    assert_eq!(
        secrets.ssh_client_key()?.public,
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIO7cp+wBipn8o/2+ZvEXgXspSHVZaEwXkoMOEAYlPQZL"
    );
    assert_eq!(
        secrets.host_key("a", 2)?.public,
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPjPzC4s5fQTeEQFU051ARL5l6DZYA/WZ7R0PaytRxPm"
    );
    assert_eq!(
        secrets.boot_host_key("a", 2)?.public,
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAII1DSEiRwfKxjrGV3nEO93BnEwAinYS0yJTprDS47Xxq"
    );
    assert_eq!(secrets.fingerprint(), "fd3de7025c1e5b028baea4edd32c9b5e");
    Ok(())
}

#[test]
fn a_rotation_trusts_then_switches_then_distrusts_and_survives_its_file() -> Outcome {
    for profile in [Profile::K3s, Profile::Kubeadm, Profile::Talos] {
        let mut secrets = Secrets::generate(profile, now())?;
        assert!(secrets.to_yaml()?.expose().contains("version: 1\n"));
        let (fingerprint, first_key) = (
            secrets.fingerprint(),
            secrets.encryption_keys()[0].1.expose().to_owned(),
        );
        for subject in Subject::ALL {
            let part = |it: &Secrets| -> Result<String, Error> {
                Ok(match subject {
                    Subject::Ssh => it.ssh_client_key()?.public,
                    Subject::Tokens => it.admin_group(),
                    Subject::Encryption => it.encryption_key().expose().to_owned(),
                    Subject::Ca => it.kubernetes_ca()?.pem().to_owned(),
                    Subject::ServiceAccounts => match profile {
                        Profile::K3s => it.k3s()?.service_account_key.expose_pem().to_owned(),
                        Profile::Kubeadm => {
                            it.kubeadm()?.service_account_key.expose_pem().to_owned()
                        }
                        _ => it.talos()?.service_account_key.expose_pem().to_owned(),
                    },
                })
            };
            let old = part(&secrets)?;
            for expected in [&[true, false][..], &[false, true], &[false], &[false]] {
                let next = secrets.advanced(subject, now())?;
                assert_eq!(next.revision(), secrets.revision() + 1);
                secrets = Secrets::from_yaml(next.to_yaml()?.expose().as_bytes())?;
                let are_old = secrets.accepted().map(|it| Ok(part(it)? == old));
                assert_eq!(
                    are_old.collect::<Result<Vec<_>, Error>>()?,
                    expected,
                    "{subject:?}"
                );
            }
            assert_eq!(secrets.rotation(), None);
        }
        assert_eq!(secrets.fingerprint(), fingerprint);
        let keys = secrets.encryption_keys();
        assert_eq!(
            Vec::from_iter(keys.iter().map(|(_, key)| key.expose() == first_key)),
            [false, true]
        );
    }
    Ok(())
}
