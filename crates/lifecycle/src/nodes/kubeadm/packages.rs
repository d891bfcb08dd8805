//! The Kubernetes packages. What an image already has in the right version stays.

use keelwright_model::Version;
use keelwright_render::kubeadm::{self as render, PackageSource};

use super::Target;
use crate::Result;
use crate::nodes::apt;
use crate::nodes::download::fetch;
use crate::reach::Host;
use crate::{Error, Refusal};

/// The version of `kubeadm` or `kubelet` on a host, if it is installed.
pub(super) async fn installed_version(host: &Host, program: &str) -> Result<Option<Version>> {
    let question: &[&str] = if program == "kubeadm" {
        &["version", "-o", "short"]
    } else {
        &["--version"]
    };
    let answer = host.attempt(&[&[program], question].concat()).await?;
    let text = answer.text();
    Ok(text
        .split_whitespace()
        .last()
        .filter(|_| answer.succeeded())
        .and_then(|word| word.parse().ok()))
}

impl Target<'_> {
    /// All that a node needs before kubeadm runs on it.
    pub(super) async fn prepare(&self) -> Result<()> {
        self.install_containerd().await?;
        self.install("kubeadm", &[]).await?;
        self.configure_containerd().await?;
        self.check_mirrors().await?;
        self.install("kubelet", &["kubectl"]).await?;
        let needs_conntrack =
            self.settings.version.minor() < keelwright_model::releases::WITHOUT_CONNTRACK_MINOR;
        if needs_conntrack && !self.host.holds(&["conntrack", "--version"]).await? {
            self.apt_install(&["conntrack"]).await?;
        }
        self.sync(self.cx.render(render::host_files)?).await?;
        // The modules may be built in or beyond our reach; kubeadm's preflight judges the outcome.
        self.host
            .attempt(&["modprobe", "-a", "overlay", "br_netfilter"])
            .await?;
        self.host
            .run_all(
                &[
                    &["sysctl", "-p", render::SYSCTL],
                    &["systemctl", "enable", "kubelet"],
                ],
                &[],
            )
            .await
            .map(drop)
    }

    /// Brings `program` and its companions to the cluster's version, and holds them there.
    pub(super) async fn install(&self, program: &str, companions: &[&str]) -> Result<()> {
        let version = &self.settings.version;
        if installed_version(&self.host, program).await?.as_ref() == Some(version) {
            return Ok(());
        }
        self.cx.step(format!(
            "installing {program} {version} on {}",
            self.node.name
        ));
        let source = PackageSource::of(self.settings);
        self.host.run(&["mkdir", "-p", "/etc/apt/keyrings"]).await?;
        fetch(&self.host, &["-o", source.key_path, &source.key_url]).await?;
        self.host.run(&["chmod", "0644", source.key_path]).await?;
        self.host.write_all(&[source.list]).await?;
        let names = [&[program], companions].concat();
        let pinned: Vec<String> = names
            .iter()
            .map(|name| format!("{name}={}", source.version_pattern))
            .collect();
        match self
            .apt_install(&Vec::from_iter(pinned.iter().map(String::as_str)))
            .await
        {
            // As gpgv says it, and as sqv does.
            Err(Error::Command { stderr, .. })
                if stderr.contains("EXPKEYSIG") || stderr.contains("Expired on") =>
            {
                let (machine, repository) = (self.node.name.clone(), source.url);
                return Err(Refusal::PackagesExpired {
                    machine,
                    repository,
                }
                .into());
            }
            outcome => outcome?,
        }
        self.host
            .run(&[&["apt-mark", "hold"], names.as_slice()].concat())
            .await
            .map(drop)
    }

    pub(super) async fn apt_install(&self, packages: &[&str]) -> Result<()> {
        let options = ["--allow-change-held-packages", "--allow-downgrades"];
        apt::install(&self.host, &options, packages).await
    }
}
