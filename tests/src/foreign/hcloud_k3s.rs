//! `terraform apply` of the module `okami101/k3s/hcloud`. cloud-init does all the work on its servers.

use std::path::Path;

use keelwright_sandbox::Sandbox;
use serde_json::{Value, json};

use super::hetzner::{EVERYONE, OFFICE, act, create, host_key, node, rule, service, ssh_keygen};
use super::{Foreign, K3S, run, save, yaml};

const NAME: &str = "k3s";
const SSH_PORT: &str = "2222";
const FIRST: &str = "10.0.0.2";
const BASTION: &str = "10.0.100.1";
const CONTROL_TAINT: &str = "node-role.kubernetes.io/control-plane:NoSchedule";
const STORAGE_LABEL: &str = "node.kubernetes.io/server-usage=storage";
const SERVERS: [(&str, &str); 5] = [
    ("controller-01", FIRST),
    ("controller-02", "10.0.0.3"),
    ("controller-03", "10.0.0.4"),
    ("worker-01", "10.0.1.1"),
    ("storage-01", "10.0.2.1"),
];

/// Three controllers, a worker behind a load balancer, a worker with a volume, and `k3s-bastion`.
/// Nothing else takes SSH from outside.
pub async fn hcloud_k3s(sandbox: &Sandbox, folder: &Path) -> Foreign {
    build(sandbox, folder, true).await
}

/// The same with the module's default, where the controllers take SSH and the first is the jump host.
pub async fn hcloud_k3s_without_bastion(sandbox: &Sandbox, folder: &Path) -> Foreign {
    build(sandbox, folder, false).await
}

/// What all servers of one run share.
struct Module<'a> {
    sandbox: &'a Sandbox,
    network: Value,
    public_key: String,
}

async fn build(sandbox: &Sandbox, folder: &Path, has_bastion: bool) -> Foreign {
    let (key, public_key) = ssh_keygen(folder);
    create(
        sandbox,
        "ssh_key",
        json!({"name": "ops", "public_key": public_key}),
    )
    .await;
    let network = json!({"name": format!("{NAME}-network"), "ip_range": "10.0.0.0/16"});
    let network = create(sandbox, "network", network).await;
    for index in [0, 1, 2].into_iter().chain(has_bastion.then_some(100)) {
        let subnet = json!({"type": "cloud", "network_zone": "eu-central", "ip_range": format!("10.0.{index}.0/24")});
        act(sandbox, "network", &network, "add_subnet", subnet).await;
    }
    let module = Module {
        sandbox,
        network,
        public_key,
    };
    let from_the_office = |port| rule("tcp", Some(port), &[OFFICE]);
    let mut rules = vec![from_the_office(SSH_PORT), from_the_office("6443")];
    if has_bastion {
        rules.clear();
        let rules = vec![
            from_the_office(SSH_PORT),
            rule("udp", Some("51820"), EVERYONE),
            rule("tcp", Some("80"), EVERYONE),
            from_the_office("443"),
        ];
        let firewall = module.firewall("bastion", rules).await;
        module
            .server(("bastion", BASTION), "wireguard", &firewall, None)
            .await;
    }
    let controllers = module.firewall("controllers", rules).await;
    let workers = module.firewall("workers", Vec::new()).await;

    let token = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(48));
    let mut nodes = Vec::new();
    for (name, address) in SERVERS {
        let is_controller = name.starts_with("controller");
        let firewall = if is_controller {
            &controllers
        } else {
            &workers
        };
        let k3s = Some(k3s(name, address, &token));
        let server = module
            .server((name, address), "ubuntu-22.04", firewall, k3s)
            .await;
        match name {
            "worker-01" => module.load_balancer(&server).await,
            "storage-01" => module.volume(&server).await,
            _ => {}
        }
        nodes.push(node(sandbox, &server, is_controller).await);
    }

    // Its SSH configuration gives each host an alias, and the jump host always the bastion's.
    let bastion = format!("{NAME}-bastion");
    let jump = if has_bastion {
        &bastion
    } else {
        &nodes.first().unwrap().name
    };
    let hosts = nodes
        .iter()
        .map(|it| (&it.name, &it.name))
        .chain([(&bastion, jump)]);
    let lines = hosts.map(|(alias, machine)| format!("{alias} {}\n", host_key(sandbox, machine)));
    Foreign {
        source: save(folder, "kube.tf", &source(&module.public_key, has_bastion)),
        key,
        known_hosts: Some(save(folder, "known_hosts", &String::from_iter(lines))),
        nodes,
    }
}

/// A server's `config.yaml`, and the command that installs k3s.
fn k3s(name: &str, address: &str, token: &str) -> (String, String) {
    let is_controller = name.starts_with("controller");
    let config = json!({
        "flannel-iface": "enp7s0", "kubelet-arg": [], "node-ip": address,
        "node-label": Vec::from_iter(name.starts_with("storage").then_some(STORAGE_LABEL)),
        "node-taint": Vec::from_iter(is_controller.then_some(CONTROL_TAINT)),
    });
    let role = if is_controller { "server" } else { "agent" };
    let rest = match address {
        FIRST => "sh -s - server --cluster-init".to_owned(),
        _ => format!("K3S_URL=https://{FIRST}:6443 sh -s - {role}"),
    };
    let install = format!(
        "curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION={K3S} K3S_TOKEN={token} {rest}"
    );
    (yaml(&config), install)
}

impl Module<'_> {
    async fn firewall(&self, name: &str, rules: Vec<Value>) -> Value {
        let firewall = json!({"name": format!("{NAME}-{name}"), "rules": rules});
        create(self.sandbox, "firewall", firewall).await
    }

    async fn server(
        &self,
        (name, address): (&str, &str),
        image: &str,
        firewall: &Value,
        k3s: Option<(String, String)>,
    ) -> Value {
        let file = |path, content| json!({"path": path, "permissions": "0644", "content": content});
        let sshd = format!("Port {SSH_PORT}\nPermitRootLogin no\nPasswordAuthentication no\n");
        let mut files = vec![file("/etc/ssh/sshd_config.d/99-custom.conf", sshd)];
        let (config, install) = k3s.unzip();
        files.extend(config.map(|it| file("/etc/rancher/k3s/config.yaml", it)));
        let user_data = json!({
            "package_update": true, "package_upgrade": true,
            "users": [{
                "name": "kube", "uid": 1000, "groups": ["adm", "sudo"], "shell": "/bin/bash",
                "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": [self.public_key],
            }],
            "write_files": files, "runcmd": Vec::from_iter(install),
        });
        let order = json!({
            "name": format!("{NAME}-{name}"), "image": image, "server_type": "cx23", "location": "nbg1",
            "firewalls": [{"firewall": firewall["id"]}], "ssh_keys": ["ops"],
            "user_data": format!("#cloud-config\n{}", yaml(&user_data)),
        });
        let server = create(self.sandbox, "server", order).await;
        let attachment = json!({"network": self.network["id"], "ip": address});
        act(
            self.sandbox,
            "server",
            &server,
            "attach_to_network",
            attachment,
        )
        .await;
        server
    }

    /// The module leaves its services to the user, who has added one.
    async fn load_balancer(&self, server: &Value) {
        let order = json!({"name": format!("{NAME}-worker"), "load_balancer_type": "lb11", "location": "nbg1"});
        let balancer = create(self.sandbox, "load_balancer", order).await;
        for (action, body) in [
            (
                "attach_to_network",
                json!({"network": self.network["id"], "ip": "10.0.1.100"}),
            ),
            (
                "add_target",
                json!({"type": "server", "server": {"id": server["id"]}, "use_private_ip": true}),
            ),
            ("add_service", service(443, true)),
        ] {
            act(self.sandbox, "load_balancer", &balancer, action, body).await;
        }
    }

    /// It holds a file, `data`.
    async fn volume(&self, server: &Value) {
        let order = json!({"name": server["name"], "size": 20, "server": server["id"], "automount": true, "format": "ext4"});
        let volume = create(self.sandbox, "volume", order).await;
        let (device, point) = (
            volume["linux_device"].as_str().unwrap(),
            format!("/mnt/HC_Volume_{}", volume["id"]),
        );
        // What `automount` has the server do.
        let mount = format!(
            "set -e; mkdir {point}; echo '{device} {point} ext4 discard,nofail,defaults 0 0' >> /etc/fstab
            mount -a; echo kept > {point}/data"
        );
        run(self.sandbox, server["name"].as_str().unwrap(), &mount);
    }
}

fn source(public_key: &str, has_bastion: bool) -> String {
    let machine = r#"server_type = "cx23", location = "nbg1", private_interface = "enp7s0""#;
    format!(
        r#"resource "hcloud_ssh_key" "ops" {{
  name       = "ops"
  public_key = "{public_key}"
}}

module "hcloud_k3s" {{
  source = "okami101/k3s/hcloud"

  cluster_name       = "{NAME}"
  k3s_version        = "{K3S}"
  ssh_port           = {SSH_PORT}
  my_ssh_key_names   = [hcloud_ssh_key.ops.name]
  my_public_ssh_keys = ["{public_key}"]
  my_ip_addresses    = ["{OFFICE}"]

  enable_dedicated_bastion = {has_bastion}
  bastion_server_type      = "cx23"

  control_planes = {{
    {machine}
    count = 3, labels = [], taints = ["{CONTROL_TAINT}"]
  }}

  agent_nodepools = [
    {{
      name = "worker", {machine}
      count = 1, labels = [], taints = [], lb_type = "lb11"
    }},
    {{
      name = "storage", {machine}
      count = 1, labels = ["{STORAGE_LABEL}"], taints = [], volume_size = 20
    }},
  ]
}}

resource "hcloud_load_balancer_service" "https" {{
  load_balancer_id = module.hcloud_k3s.lbs.worker.id
  protocol         = "tcp"
  listen_port      = 443
  destination_port = 443
  proxyprotocol    = true
}}
"#
    )
}
