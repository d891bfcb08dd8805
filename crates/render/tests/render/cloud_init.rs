use std::process::Command;

use insta::assert_snapshot;
use keelwright_render::{boot_differences, boot_digest, former_boot_digest};

use crate::site::{HETZNER, KUBEADM, PROXMOX, Site};

#[test]
fn a_private_node_finds_its_way_out_and_mounts_its_volume() {
    let os = "os: {sshPort: 2222, timezone: Europe/Berlin, packages: [htop], commands: ['echo \"a: b\" > /etc/motd']}";
    assert_snapshot!(
        Site::new(&[HETZNER, os])
            .built()
            .stable_text("nodes/shop-data-store-01/user-data")
    );
}

#[test]
fn the_bastion_forwards() {
    assert_snapshot!(Site::new(&[HETZNER]).stable_text("nodes/shop-bastion/user-data"));
}

#[test]
fn a_proxmox_guest_has_static_addresses_and_one_default_route() {
    assert_snapshot!(Site::new(&[PROXMOX]).text("nodes/lab-worker-01/network-config"));
}

#[test]
fn the_shell_accepts_every_command() {
    let config = Site::new(&[HETZNER, "os: {sshPort: 2222}"])
        .built()
        .yaml("nodes/shop-data-store-01/user-data");
    let commands = ["bootcmd", "runcmd"]
        .map(|key| config[key].as_array().unwrap().clone())
        .concat();
    for command in commands {
        let checked = Command::new("sh")
            .args(["-n", "-c", command.as_str().unwrap()])
            .status()
            .unwrap();
        assert!(checked.success(), "{command}");
    }
}

#[test]
fn user_data_and_public_files_hold_no_lasting_secret() {
    for site in [
        Site::new(&[HETZNER]).built(),
        Site::new(&[PROXMOX, KUBEADM]),
    ] {
        let secrets = site.secrets();
        let mut keys: Vec<String> = secrets
            .authorities()
            .iter()
            .map(|(_, pair)| pair.key.expose_pem().to_owned())
            .collect();
        keys.push(
            secrets
                .ssh_client_key()
                .unwrap()
                .private
                .expose()
                .to_owned(),
        );
        keys.extend(site.cluster.nodes().iter().map(|node| {
            secrets
                .host_key(&node.name, 0)
                .unwrap()
                .private
                .expose()
                .to_owned()
        }));
        // The first lines of a key file are the same in all of them.
        let mut needles: Vec<&str> = keys
            .iter()
            .map(|key| key.lines().rev().nth(2).unwrap())
            .collect();
        needles.extend(
            secrets
                .k3s()
                .iter()
                .flat_map(|k3s| [k3s.server_password.expose(), k3s.agent_password.expose()]),
        );
        for file in site
            .files()
            .into_iter()
            .filter(|file| !file.secret || file.path.ends_with("user-data"))
        {
            let text = String::from_utf8(file.content).unwrap();
            assert!(
                !needles.iter().any(|needle| text.contains(needle)),
                "{}",
                file.path
            );
        }
    }
}

#[test]
fn only_first_boot_settings_change_the_boot_digest() {
    let digest =
        |edit| boot_digest(&Site::new(&[HETZNER, edit]).cluster, "shop-control-01").unwrap();
    // Every running cluster would be rebuilt if this value changed.
    assert_eq!(digest("{}"), "k4f53cfcbcf74234441364f53c74234");
    let former = former_boot_digest(&Site::new(&[HETZNER]).cluster, "shop-control-01");
    assert_eq!(former.unwrap(), "9704fd2d0323e913f83279c112af71d7");
    assert_eq!(digest("{}"), digest("api: {sans: [other.example.com]}"));
    assert_eq!(
        digest("{}"),
        digest("distribution: {k3s: {version: v1.35.7+k3s1}}")
    );
    assert_eq!(
        digest("{}"),
        digest("os: {packages: [htop], timezone: Asia/Tokyo, user: ops}")
    );
    let differences = boot_differences(&digest("{}"), &digest("os: {commands: [uptime]}"));
    assert_eq!(differences, ["os.commands"]);
}

/// Hetzner's images bring the private link up after `network-online.target`, which waits for `bootcmd`.
#[test]
fn the_way_out_is_awaited_after_the_early_stage_and_before_any_download() {
    let config = Site::new(&[HETZNER]).yaml("nodes/shop-data-store-01/user-data");
    let command = config["bootcmd"][0].as_str().unwrap();
    assert!(command.starts_with("systemd-run --no-block "), "{command}");
    for word in [
        "Type=oneshot",
        "Before=cloud-config.service",
        "Before=cloud-final.service",
    ] {
        assert!(command.contains(word), "{word}");
    }
}
