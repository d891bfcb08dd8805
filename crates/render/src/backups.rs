//! The CronJob that takes `backups`: etcd's own client saves a snapshot, and rclone uploads it.

use keelwright_model::references::{self, Reference};
use keelwright_model::releases::addons::Pin;
use keelwright_model::{Cluster, Distribution, S3};
use keelwright_netplan::Lock;
use serde_json::{Value, json};

use crate::{Error, Inputs, Result, outbound};

/// The name of the CronJob and of its Secret, in `kube-system`.
pub const NAME: &str = "keelwright-backups";
const AN_HOUR: u32 = 3600;

/// The cluster's folder in the bucket. The id keeps it apart from another cluster of the same name.
pub fn folder(cluster: &Cluster, lock: &Lock) -> String {
    format!("{}-{}", cluster.name(), lock.id)
}

/// `backups.s3` with its secret values.
pub fn bucket(inputs: Inputs<'_>) -> Result<Option<S3>> {
    inputs.checked()?;
    let mut s3 = json!(inputs.cluster.spec().backups.as_ref().map(|it| &it.s3));
    if references::are_used(inputs.cluster.spec()) {
        crate::references::fill(&mut s3, inputs.secret_values)?;
    }
    serde_json::from_value(s3).map_err(Error::encoding)
}

pub(crate) fn references(cluster: &Cluster) -> Vec<Reference> {
    let backups = cluster
        .spec()
        .backups
        .iter()
        .filter(|_| references::are_used(cluster.spec()));
    backups
        .flat_map(|it| references::within(&json!(it.s3), &"backups.s3".into()))
        .collect()
}

/// etcd's authority, and a client's certificate and key, on a control plane.
fn etcd_client(cluster: &Cluster) -> [String; 3] {
    let (folder, authority, client) = match cluster.distribution() {
        Distribution::K3s(_) => (
            "/var/lib/rancher/k3s/server/tls/etcd",
            "server-ca",
            "client",
        ),
        Distribution::Talos(_) => ("/system/secrets/etcd", "ca", "admin"),
        Distribution::Kubeadm(_) | Distribution::OpenShift(_) => {
            ("/etc/kubernetes/pki/etcd", "ca", "healthcheck-client")
        }
    };
    [
        format!("{folder}/{authority}.crt"),
        format!("{folder}/{client}.crt"),
        format!("{folder}/{client}.key"),
    ]
}

pub(crate) fn objects(inputs: Inputs<'_>) -> Result<Vec<Value>> {
    let cluster = inputs.cluster;
    let (Some(backups), Some(s3)) = (&cluster.spec().backups, bucket(inputs)?) else {
        return Ok(Vec::new());
    };
    let metadata = json!({"name": NAME, "namespace": "kube-system"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {
        "AUTHORITIES": outbound::authorities(cluster, inputs.attachments)?.unwrap_or_default(),
        "FOLDER": format!("{}/{}", s3.bucket, folder(cluster, inputs.lock)),
        "KEEP": backups.keep().to_string(),
        "LIFE": inputs.lock.earlier_lives.saturating_add(1).to_string(),
        "RECIPIENTS": cluster.recipients().join("\n"),
        "RCLONE_CONFIG": "/dev/null",
        "RCLONE_CONFIG_S3_TYPE": "s3",
        "RCLONE_CONFIG_S3_PROVIDER": "Other",
        "RCLONE_CONFIG_S3_NO_CHECK_BUCKET": "true",
        "RCLONE_CONFIG_S3_ENDPOINT": s3.endpoint,
        "RCLONE_CONFIG_S3_REGION": s3.region(),
        "RCLONE_CONFIG_S3_ACCESS_KEY_ID": s3.access_key,
        "RCLONE_CONFIG_S3_SECRET_ACCESS_KEY": s3.secret_key,
    }});

    let scratch = json!({"name": "backup", "mountPath": "/backup"});
    let (mut volumes, mut mounts) = (
        vec![json!({"name": "backup", "emptyDir": {}})],
        vec![scratch.clone()],
    );
    let mut save = vec![
        "etcdctl".to_owned(),
        "--endpoints=https://localhost:2379".to_owned(),
    ];
    // Single files, since the authority's key lies beside them. No type, which Talos's kubelet could not check.
    for (name, path) in ["cacert", "cert", "key"]
        .into_iter()
        .zip(etcd_client(cluster))
    {
        volumes.push(json!({"name": name, "hostPath": {"path": path}}));
        mounts.push(json!({"name": name, "mountPath": format!("/etcd/{name}"), "readOnly": true}));
        save.push(format!("--{name}=/etcd/{name}"));
    }
    save.extend(["snapshot", "save", "/backup/snapshot"].map(str::to_owned));

    let registry = match cluster.distribution() {
        Distribution::Kubeadm(kubeadm) => kubeadm.image_repository.as_deref(),
        _ => None,
    };
    let etcd = format!(
        "{}/{}:{}",
        registry.unwrap_or("registry.k8s.io"),
        Pin::ETCD.name,
        Pin::ETCD.version
    );
    let rclone = (backups.image.clone())
        .unwrap_or_else(|| format!("{}:{}", Pin::RCLONE.name, Pin::RCLONE.version));
    let on_a_control_plane = json!({"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]});
    let pod = json!({
        "restartPolicy": "Never",
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "automountServiceAccountToken": false,
        "securityContext": {"runAsUser": 0},
        "tolerations": crate::addons::tolerate_uninitialized(cluster),
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_a_control_plane]}}},
        "volumes": volumes,
        "initContainers": [{"name": "snapshot", "image": etcd, "command": save, "volumeMounts": mounts}],
        "containers": [{
            "name": "upload",
            "image": rclone,
            "command": ["sh", "-c", include_str!("backup.sh")],
            "env": outbound::proxy_env(inputs),
            "envFrom": [{"secretRef": {"name": NAME}}],
            "volumeMounts": [scratch],
        }],
    });
    let job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": {
        "schedule": backups.schedule,
        "timeZone": "Etc/UTC",
        "concurrencyPolicy": "Forbid",
        "startingDeadlineSeconds": AN_HOUR,
        "successfulJobsHistoryLimit": 1,
        "jobTemplate": {"spec": {"backoffLimit": 3, "activeDeadlineSeconds": AN_HOUR, "template": {"spec": pod}}},
    }});
    Ok(vec![secret, job])
}
