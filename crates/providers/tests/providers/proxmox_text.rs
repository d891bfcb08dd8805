//! Proxmox's property strings and paths have no quoting, so a user's text must either be refused
//! or arrive as one value.

use keelwright_model::Cluster;
use keelwright_providers::Goal;
use serde_json::{Value, json};

use crate::proxmox::config;
use crate::trial::{EVERYTHING, Trial};

const SYNTAX: [&str; 24] = [
    ",",
    ",backup=0",
    "=",
    ";",
    ":",
    "/",
    "/../",
    "..",
    ".",
    "?",
    "#",
    "%2F",
    "&",
    "+",
    " ",
    "\n",
    "\0",
    "\"",
    "'",
    "\\",
    "$(id)",
    "é",
    "-",
    "_",
];
const FIELDS: [&str; 12] = [
    "/name",
    "/provider/proxmox/location",
    "/provider/proxmox/storage",
    "/provider/proxmox/imageStorage",
    "/provider/proxmox/pool",
    "/network/bridge",
    "/pools/0/nodes/0/name",
    "/pools/0/machine/cpuType",
    "/pools/0/machine/pci/0",
    "/pools/0/tags/0",
    "/pools/0/volumes/0/name",
    "/pools/0/volumes/0/storage",
];

fn plain_file() -> Value {
    json!({
        "version": 1,
        "name": "lab",
        "provider": {"proxmox": {
            "endpoint": "https://pve1.example.com:8006",
            "location": "pve1", "storage": "disks", "imageStorage": "files", "pool": "team",
        }},
        "distribution": {"k3s": {"version": "v1.34.10+k3s1"}},
        "network": {"cidr": "192.168.10.0/24", "gateway": "192.168.10.1", "bridge": "br"},
        "pools": [{
            "name": "main", "role": "controlPlane", "nodes": [{"name": "one"}], "tags": ["edge"],
            "machine": {"cpuType": "host", "pci": ["gpu"]},
            "volumes": [{"name": "data", "size": "10GiB", "storage": "bulk"}],
        }],
    })
}

/// Each field takes up, in random order, every piece of syntax that the file lets into it.
fn worst_file(seed: u64) -> Value {
    let (mut random, mut file, mut pieces) = (fastrand::Rng::with_seed(seed), plain_file(), SYNTAX);
    for field in FIELDS {
        random.shuffle(&mut pieces);
        for piece in pieces {
            let mut bolder = file.clone();
            let text = bolder.pointer_mut(field).unwrap();
            *text = format!("{}{piece}{}", text.as_str().unwrap(), random.lowercase()).into();
            if Cluster::from_yaml(&bolder.to_string()).is_ok() {
                file = bolder;
            }
        }
        assert_ne!(file.pointer(field), plain_file().pointer(field));
    }
    file
}

/// A property string's parts, as the server takes them apart.
fn parts(config: &Value, key: &str) -> Vec<String> {
    let text = config[key].as_str().unwrap();
    text.split([',', ';', ':', '/', '='])
        .map(str::to_owned)
        .collect()
}

#[tokio::test]
async fn what_the_file_admits_arrives_as_one_value() {
    for seed in 1..=2 {
        let file = worst_file(seed);
        let [
            _,
            host,
            storage,
            files,
            _,
            bridge,
            node,
            cpu,
            pci,
            tag,
            _,
            bulk,
        ] = FIELDS.map(|field| file.pointer(field).unwrap().as_str().unwrap());
        let trial = Trial::new(&file.to_string()).await;
        trial.reach(Goal::APPLY).await;

        let config = config(&trial, node).await;
        let values = [
            ("scsi0", storage),
            ("scsi1", bulk),
            ("scsi30", files),
            ("net0", bridge),
            ("cpu", cpu),
            ("hostpci0", pci),
            ("tags", tag),
        ];
        for (key, value) in values {
            assert!(
                parts(&config, key).contains(&value.to_owned()),
                "{value} in {config}"
            );
        }
        trial.reach(EVERYTHING).await;
        assert_eq!(trial.resources().await, [""; 0]);
        for request in trial.log() {
            let on_host = request.path.strip_prefix("/api2/json/nodes/");
            assert!(
                on_host.is_none_or(|rest| rest.split('/').next() == Some(host)),
                "{request:?}"
            );
        }
    }
}
