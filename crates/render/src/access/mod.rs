//! The files with which an operator gets in.

mod kubeconfig;
mod logins;
mod openssh;

pub use self::kubeconfig::{admin_binding, kubeconfig, kubeconfig_of};
pub(crate) use self::logins::{Login, Logins};
use crate::{Endpoints, File, Inputs, Operator, Result};

const CLIENT_KEY: &str = "pki/id_ed25519";
const KNOWN_HOSTS: &str = "known_hosts";
pub(crate) const SSH_CONFIG: &str = "ssh_config";

pub(crate) fn files(inputs: Inputs<'_>, operator: Operator<'_>) -> Result<Vec<File>> {
    let mut files = Vec::new();
    if let Some(admin) = operator.kubernetes_admin {
        let endpoints = Endpoints::of(inputs.cluster, inputs.lock)?;
        let text = kubeconfig(inputs, &endpoints.operator_url(), admin)?;
        files.push(
            File::secret("kubeconfig", text).provisional_if(endpoints.operator_is_provisional),
        );
    }
    let logins = Logins::of(inputs, operator.directory)?;
    if logins.all().next().is_some() {
        let key = inputs.secrets.ssh_client_key()?;
        files.extend([
            File::public(SSH_CONFIG, openssh::config(&logins)?)
                .provisional_if(logins.is_provisional()),
            File::public(KNOWN_HOSTS, openssh::known_hosts(&logins)),
            File::secret(CLIENT_KEY, key.private.expose()),
            File::public(format!("{CLIENT_KEY}.pub"), key.public + "\n"),
        ]);
    }
    Ok(files)
}
