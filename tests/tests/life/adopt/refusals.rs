//! What cannot be managed is refused, and nothing is written.

use super::*;

#[tokio::test]
async fn what_cannot_be_managed_is_refused_before_the_first_write() {
    let (mut trial, old) = found!(hetzner_k3s_without_load_balancer, Some(Format::HetznerK3s));
    let (file, before, written) = (
        trial.file.clone(),
        incarnations(&trial, &old),
        writes(&trial),
    );
    for (pointer, value, reason) in [
        (
            "/distribution/k3s/version",
            json!(STARTER_K3S),
            "the cluster runs with \"v1.36.2+k3s1\"",
        ),
        (
            "/pools/1/count",
            json!(3),
            "has no server for shop-small-03",
        ),
        (
            "/pools/0/count",
            json!(1),
            "shop-master2 is a member of etcd",
        ),
        (
            "/pools/1/machine/type",
            json!("cx43"),
            "update machine shop-pool-small-worker1",
        ),
        (
            "/distribution/k3s/serverOptions/etcd-snapshot-retention",
            json!(3),
            "etcd-snapshot-retention",
        ),
        ("/network/pods", json!("10.200.0.0/16"), "10.244.0.0/16"),
    ] {
        trial.file = file.clone();
        *trial.file.pointer_mut(pointer).unwrap() = value;
        let error = find(&trial)
            .await
            .err()
            .unwrap_or_else(|| panic!("{pointer} was let through"))
            .to_string();
        assert!(error.contains(reason), "{error}");
    }
    trial.file = file;
    std::fs::write(trial.path("known_hosts"), "").unwrap();
    assert!(
        find(&trial)
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("has no host key")
    );

    assert_eq!(
        (writes(&trial), incarnations(&trial, &old)),
        (written, before)
    );
    assert!(
        ["lock", "secrets.yaml", "adopted.yaml"]
            .iter()
            .all(|it| !trial.path(&format!("cluster.{it}")).exists())
    );
    assert!(
        trial
            .machines()
            .run("shop-master1", "test -e /etc/keelwright")
            .is_err()
    );
}

#[tokio::test]
async fn a_flag_that_only_a_manifest_has_is_refused() {
    let (trial, _) = found!(kubeadm, None);
    let edit = "echo '    - --encryption-provider-config=/etc/enc.yaml' >> /etc/kubernetes/manifests/kube-apiserver.yaml";
    trial.machines().run("cp2", edit).unwrap();
    let error = find(&trial).await.err().unwrap().to_string();
    assert!(
        error.contains("cp2 has `--encryption-provider-config` only in its manifest"),
        "{error}"
    );
}
