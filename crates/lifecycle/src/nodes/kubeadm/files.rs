//! The files that stay on a node and take effect without a restart.

use keelwright_render::NodeFile;
use keelwright_render::kubeadm as render;

use super::Target;
use crate::Result;

/// `kubeadm reset` leaves it, and it would make the node of a later cluster look ready.
pub(super) const FLANNEL_CONFIG: &str = "/etc/cni/net.d/10-flannel.conflist";
/// The paths that we wrote, one a line, so that a mirror that leaves the cluster file leaves the
/// node, and the image's own files stay.
const INVENTORY: &str = "/etc/keelwright/files";

impl Target<'_> {
    /// What a joined node has.
    pub(super) fn permanent_files(&self) -> Result<Vec<NodeFile>> {
        self.cx.render(|inputs| {
            let mut files = render::host_files(inputs)?;
            // An adopted machine has its own kernel settings and modules, perhaps under the same names.
            files.retain(|it| {
                !inputs.lock().is_adopted(&self.node.name)
                    || it.path.starts_with(render::MIRRORS_FOLDER)
            });
            files.extend(render::kube_vip(inputs, self.node)?);
            if self.node.is_control_plane() {
                files.extend(render::encryption::files(inputs)?);
                files.extend(render::control_plane_files(self.settings));
            }
            Ok(files)
        })
    }

    /// The paths that we once wrote and no longer want.
    pub(super) async fn obsolete(&self, wanted: &[NodeFile]) -> Result<Vec<String>> {
        let listed = self.host.read(INVENTORY).await?.unwrap_or_default();
        let listed = String::from_utf8_lossy(&listed);
        Ok(listed
            .lines()
            .filter(|path| wanted.iter().all(|file| file.path != *path))
            .map(str::to_owned)
            .collect())
    }

    pub(super) async fn sync(&self, files: Vec<NodeFile>) -> Result<()> {
        self.host.write_all(&self.host.outdated(files).await?).await
    }

    /// Leaves exactly [`Self::permanent_files`].
    pub(super) async fn sync_permanent_files(&self) -> Result<()> {
        self.sync_hosts(None).await?;
        let files = self.permanent_files()?;
        for path in self.obsolete(&files).await? {
            self.host.run(&["rm", "-f", &path]).await?;
        }
        let inventory: String = files
            .iter()
            .flat_map(|file| [file.path.as_str(), "\n"])
            .collect();
        self.host
            .write(INVENTORY, 0o644, inventory.as_bytes())
            .await?;
        self.sync(files).await
    }

    pub(super) fn wanted_settings(&self) -> Result<NodeFile> {
        self.cx.render(|inputs| render::settings(inputs, self.node))
    }
}
