//! containerd. An image's own stays, with its configuration, as long as a kubelet can use it.

use keelwright_model::releases;
use keelwright_render::kubeadm as render;

use super::Target;
use crate::{Error, Refusal, Result};

/// The digest of what containerd was last started with.
const NOTE: &str = "/etc/keelwright/containerd";

impl Target<'_> {
    /// Such as `1.7.28`, if there is one.
    async fn containerd_version(&self) -> Result<Option<String>> {
        // `containerd github.com/containerd/containerd v1.7.28 REVISION`, with or without the `v`.
        let said = self.host.attempt(&["containerd", "--version"]).await?;
        let text = said.text();
        let version = text.split_whitespace().nth(2).filter(|_| said.succeeded());
        Ok(version.map(|it| it.trim_start_matches('v').to_owned()))
    }

    pub(super) async fn install_containerd(&self) -> Result<()> {
        let kubelet = &self.settings.version;
        let will_do = |version: &String| {
            !(version.starts_with("1.") && kubelet.minor() >= releases::CONTAINERD_2_MINOR)
        };
        if self
            .containerd_version()
            .await?
            .as_ref()
            .is_some_and(will_do)
        {
            return Ok(());
        }
        self.apt_install(&["containerd"]).await?;
        match self.containerd_version().await?.filter(|it| !will_do(it)) {
            None => Ok(()),
            Some(version) => {
                let (machine, kubelet) = (self.node.name.clone(), kubelet.to_string());
                Err(Refusal::RuntimeTooOld {
                    machine,
                    version,
                    kubelet,
                }
                .into())
            }
        }
    }

    /// Distributions ship a configuration that suits Docker, not a kubelet under systemd.
    pub(super) async fn configure_containerd(&self) -> Result<()> {
        let present = self.containerd_config().await?;
        if !present.contains("SystemdCgroup = true") || render::is_our_containerd_config(&present) {
            let pause = self.image("pause").await?;
            let config = self
                .cx
                .render(|inputs| render::containerd_config(inputs, &pause))?;
            self.host.write_all(&[config]).await?;
        } else if !self.has_outdated_runtime().await? {
            return Ok(());
        }
        let environment = self
            .cx
            .render(render::containerd_environment)?
            .map(|it| it.content);
        (self
            .host
            .write_or_remove(render::CONTAINERD_ENVIRONMENT, environment.as_deref()))
        .await?;
        // Containers outlive this.
        let commands: [&[&str]; 3] = [
            &["systemctl", "daemon-reload"],
            &["systemctl", "enable", "containerd"],
            &["systemctl", "restart", "containerd"],
        ];
        self.host.run_all(&commands, &[]).await?;
        let digest = self.cx.render(render::runtime_digest)?;
        self.host.write_or_remove(NOTE, digest.as_deref()).await
    }

    /// Whether it runs with another proxy, other authorities or other logins than the file's.
    pub(super) async fn has_outdated_runtime(&self) -> Result<bool> {
        Ok(self.host.answer(&["cat", NOTE]).await? != self.cx.render(render::runtime_digest)?)
    }

    /// containerd reads the mirrors' folder only if it is told of that one alone.
    pub(super) async fn check_mirrors(&self) -> Result<()> {
        let folder = render::MIRRORS_FOLDER;
        let is_named = |text: String| {
            ['"', '\'']
                .iter()
                .any(|it| text.contains(&format!("{it}{folder}{it}")))
        };
        if self.cx.cluster().registry_mirrors().is_empty()
            || is_named(self.containerd_config().await?)
        {
            return Ok(());
        }
        let machine = self.node.name.clone();
        Err(Refusal::MirrorsIgnored { machine, folder }.into())
    }

    async fn containerd_config(&self) -> Result<String> {
        let text = self
            .host
            .answer(&["cat", render::CONTAINERD_CONFIG])
            .await?;
        Ok(text.unwrap_or_default())
    }

    /// The image that the installed kubeadm would use for a component.
    pub(super) async fn image(&self, component: &str) -> Result<String> {
        let version = format!("--kubernetes-version={}", self.settings.version);
        let repository = self.settings.image_repository.as_ref();
        let repository = repository.map(|it| format!("--image-repository={it}"));
        let command = ["kubeadm", "config", "images", "list", &version].into_iter();
        let images = self
            .host
            .run(&Vec::from_iter(command.chain(repository.as_deref())))
            .await?;
        let image = images
            .lines()
            .find(|it| it.contains(&format!("/{component}:")));
        let missing = || {
            Error::unexpected(
                "kubeadm's list of images",
                format!("it has none for {component}"),
            )
        };
        image.map(str::to_owned).ok_or_else(missing)
    }
}

/// Takes the passwords of `registryAuth` off a machine that leaves. Our next configuration is written anew.
pub(super) async fn forget_logins(host: &crate::reach::Host) -> Result<()> {
    let config = host.answer(&["cat", render::CONTAINERD_CONFIG]).await?;
    if config.is_some_and(|it| render::is_our_containerd_config(&it) && it.contains("password")) {
        host.run(&["rm", "-f", render::CONTAINERD_CONFIG, NOTE])
            .await?;
    }
    Ok(())
}
