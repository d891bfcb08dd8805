use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::*;

const FILE: &str = "
version: 1
name: forge
provider: {azure: {subscription: 00000000-0000-0000-0000-000000000000, location: eastus2}}
distribution: {openshift: {assets: files, image: 'https://images.example.com/rhcos.vhd'}}
dns: {publicZone: {name: example.com, resourceGroup: dns}}
access: {allow: [203.0.113.0/24]}
pools:
  - {name: control, role: controlPlane, count: 3, machine: {type: Standard_D8s_v5}}
  - {name: worker, count: 2, machine: {type: Standard_D4s_v5}}
";

const INSTALL_CONFIG: &str = "
networking:
  machineNetwork: [{cidr: 10.7.0.0/16}]
  clusterNetwork: [{cidr: 10.128.0.0/14, hostPrefix: 23}]
  serviceNetwork: [172.30.0.0/16]
publish: External
";

fn cluster(file: &str) -> Cluster {
    Cluster::from_yaml(file).unwrap()
}

fn files() -> Attachments {
    let pointer = |role| json!({"ignition": {"config": {"merge": [{"source": format!("https://api-int.forge.example.com:22623/config/{role}")}]}}});
    let config =
        BASE64_STANDARD.encode(json!({"data": {"install-config": INSTALL_CONFIG}}).to_string());
    let embedded = json!({"path": "/opt/openshift/manifests/cluster-config.yaml", "contents": {"source": format!("data:text/plain;charset=utf-8;base64,{config}")}});
    let mut files = Attachments::new();
    files.insert(
        "files/metadata.json",
        json!({"infraID": "forge-x7k2p", "azure": {"region": "eastus2"}}).to_string(),
    );
    files.insert(
        "files/bootstrap.ign",
        json!({"ignition": {}, "storage": {"files": [embedded]}}).to_string(),
    );
    files.insert("files/master.ign", pointer("master").to_string());
    files.insert("files/worker.ign", pointer("worker").to_string());
    files.insert("files/auth/kubeconfig", "");
    files
}

#[test]
fn names_and_ranges_come_from_the_installer() {
    let files = files();
    let installation = installation(&cluster(FILE), &files).unwrap().unwrap();
    assert_eq!(installation.domain, "forge.example.com");
    let cluster = cluster(FILE).with_installation(installation).unwrap();
    assert_eq!(cluster.network().cidr[0].to_string(), "10.7.0.0/16");
    assert!(check(&cluster, &files).is_empty());

    let names = cluster.azure_names().unwrap();
    let expected = [
        "forge-x7k2p-rg",
        "forge-x7k2p-vnet",
        "forge-x7k2p-master-subnet",
        "forge-x7k2p-nsg",
        "forge-x7k2p-internal",
    ];
    let region = "eastus2";
    assert_eq!(
        [
            names.group(),
            names.network(region),
            names.subnet("control"),
            names.security_group(region),
            names.internal_load_balancer(region)
        ],
        expected
    );
    for (machine, file) in [
        ("master-0", "master"),
        ("worker-1", "worker"),
        ("bootstrap", "bootstrap"),
    ] {
        assert_eq!(
            ignition(&cluster, &files, &format!("forge-x7k2p-{machine}")),
            files.get(&format!("files/{file}.ign"))
        );
    }
}

#[test]
fn no_files_are_a_warning_and_some_an_error() {
    let mut files = Attachments::new();
    assert!(matches!(&check(&cluster(FILE), &files)[..], [problem] if !problem.is_error()));
    files.insert("files/metadata.json", "{}");
    assert!(
        matches!(&check(&cluster(FILE), &files)[..], [problem] if problem.is_error() && problem.cause.contains("master.ign"))
    );
}

#[test]
fn a_cluster_file_that_contradicts_the_installer_is_refused_key_by_key() {
    let file = FILE
        .replace("eastus2", "westus2")
        .replace("name: example.com", "name: ample.com");
    let keys: Vec<String> = check(&cluster(&file), &files())
        .iter()
        .map(|problem| problem.path.to_string())
        .collect();
    assert_eq!(keys, ["provider.azure.location", "dns.publicZone"]);
}

#[test]
fn an_error_does_not_quote_the_bootstrap_file() {
    let mut files = files();
    files.insert("files/bootstrap.ign", r#"{"ignition": "a private key"}"#);
    let cause = installation(&cluster(FILE), &files).unwrap_err().cause;
    assert!(
        cause.contains("bootstrap.ign") && !cause.contains("private key"),
        "{cause}"
    );
}
