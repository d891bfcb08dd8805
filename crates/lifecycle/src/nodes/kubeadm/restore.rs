//! Founding a cluster anew on the data of a snapshot.

use std::net::SocketAddr;

use super::Target;
use super::progress::{self, Attempt};
use crate::Result;

const UPLOAD_FOLDER: &str = "/var/lib/keelwright";
const SNAPSHOT: &str = "/var/lib/keelwright/snapshot.db";
const DATA_FOLDER: &str = "/var/lib/etcd";
const CONTAINER: &str = "keelwright-restore";
const PEER_PORT: u16 = 2380;

impl Target<'_> {
    pub(super) async fn upload_snapshot(&self, snapshot: &[u8]) -> Result<()> {
        self.host.write(SNAPSHOT, 0o600, snapshot).await
    }

    /// Restores what [`Self::upload_snapshot`] left on the node.
    pub(super) async fn restore(&self) -> Result<()> {
        progress::wipe(self.cx, &self.host, Attempt::Resetting).await?;
        self.host.write_all(&[self.wanted_settings()?]).await?;
        // This pulls the images that a new machine lacks, etcd's among them.
        self.phase(&["preflight"]).await?;
        self.unpack_snapshot().await?;
        self.init(" --ignore-preflight-errors=DirAvailable--var-lib-etcd")
            .await?;
        self.host.run(&["rm", "-f", SNAPSHOT]).await?;
        self.finish().await
    }

    /// Runs `etcdutl` from the image of the etcd that will serve the data.
    async fn unpack_snapshot(&self) -> Result<()> {
        let image = &self.image("etcd").await?;
        let peer = format!(
            "https://{}",
            SocketAddr::new(self.machine.address, PEER_PORT)
        );
        let name = self.node.name.as_str();
        let bind = |folder: &str| format!("type=bind,src={folder},dst={folder},options=rbind:rw");
        let (upload, data, cluster) = (
            bind(UPLOAD_FOLDER),
            bind(DATA_FOLDER),
            format!("{name}={peer}"),
        );

        // An interrupted restore may have left its container.
        self.host
            .attempt(&["ctr", "-n", "k8s.io", "containers", "delete", CONTAINER])
            .await?;
        let container = [
            "ctr", "-n", "k8s.io", "run", "--rm", "--mount", &upload, "--mount", &data, image,
            CONTAINER,
        ];
        let restore = [
            "etcdutl",
            "snapshot",
            "restore",
            SNAPSHOT,
            "--data-dir",
            DATA_FOLDER,
        ];
        let membership = [
            "--name",
            name,
            "--initial-cluster",
            &cluster,
            "--initial-advertise-peer-urls",
            &peer,
        ];
        // Workers have seen later revisions than the snapshot holds. This makes them list afresh.
        let revisions = ["--bump-revision", "1000000000", "--mark-compacted"];
        let command = [container.as_slice(), &restore, &membership, &revisions].concat();
        self.host
            .run_all(
                &[
                    &["mkdir", "-p", DATA_FOLDER],
                    &["chmod", "0700", DATA_FOLDER],
                    &command,
                ],
                &[],
            )
            .await
            .map(drop)
    }
}
