use std::sync::Arc;

use russh::ChannelMsg;
use russh::client::{self, Handle};
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use serde_json::json;

use super::{Backend, Bench, Machine, Stream, ViolationKind, machine};
use crate::machines::Disk;

fn key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

struct Pinned(PrivateKey);

impl client::Handler for Pinned {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        Ok(offered.public_key().key_data() == self.0.public_key().key_data())
    }
}

async fn log_in(
    stream: Box<dyn Stream>,
    host: PrivateKey,
    user: &str,
    own: PrivateKey,
) -> Option<Handle<Pinned>> {
    let mut handle = client::connect_stream(Arc::default(), stream, Pinned(host))
        .await
        .ok()?;
    let answer = handle
        .authenticate_publickey(user, PrivateKeyWithHashAlg::new(Arc::new(own), None))
        .await
        .ok()?;
    answer.success().then_some(handle)
}

async fn exec(handle: &Handle<Pinned>, line: &str, stdin: &str) -> (u32, String) {
    let mut channel = handle.channel_open_session().await.unwrap();
    channel.exec(true, line).await.unwrap();
    if !stdin.is_empty() {
        channel.data(stdin.as_bytes()).await.unwrap();
        channel.eof().await.unwrap();
    }
    let mut output = String::new();
    loop {
        match channel.wait().await.unwrap() {
            ChannelMsg::Data { data } => output.push_str(&String::from_utf8_lossy(&data)),
            ChannelMsg::ExitStatus { exit_status } => return (exit_status, output),
            _ => {}
        }
    }
}

fn provisioned(number: u8) -> Machine {
    let config = json!({
        "users": [{"name": "ops", "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": [key(1).public_key().to_openssh().unwrap()]}],
        "ssh_keys": {"ed25519_private": *key(2).to_openssh(LineEnding::LF).unwrap()},
        "write_files": [{"path": "/etc/ssh/sshd_config.d/10.conf", "content": "Port 2222\n"}],
        "fs_setup": [{"device": "/dev/sdb", "filesystem": "ext4"}],
        "mounts": [["/dev/sdb", "/mnt/data", "ext4"]],
    });
    let disks = vec![Disk {
        id: format!("disk-{number}"),
        ..Disk::default()
    }];
    Machine {
        user_data: format!("#cloud-config\n{config}"),
        disks,
        ..machine(number)
    }
}

#[tokio::test]
async fn ssh_follows_the_user_data_and_then_the_files() {
    let mut bench = Bench::new();
    bench.add(provisioned(1)).await;
    bench.add(provisioned(2)).await;
    let dial = async || bench.machines.connect("10.0.0.1", 2222).await.unwrap();
    assert!(bench.machines.connect("10.0.0.1", 22).await.is_err());
    assert!(log_in(dial().await, key(2), "ops", key(9)).await.is_none());
    assert!(log_in(dial().await, key(2), "root", key(1)).await.is_none());
    let first = log_in(dial().await, key(2), "ops", key(1)).await.unwrap();

    let jump = first
        .channel_open_direct_tcpip("10.0.0.2", 2222, "127.0.0.1", 0)
        .await
        .unwrap();
    let second = log_in(Box::new(jump.into_stream()), key(2), "ops", key(1))
        .await
        .unwrap();
    assert_eq!(exec(&second, "hostname", "").await, (0, "n2\n".into()));
    assert_eq!(
        exec(&second, "cat /etc/ssh/ssh_host_ed25519_key", "")
            .await
            .0,
        1
    );
    assert_eq!(exec(&second, "frobnicate", "").await.0, 127);
    assert_eq!(exec(&second, "sudo -n systemctl reboot", "").await.0, 0);
    assert!(second.channel_open_session().await.is_err());

    let replace = "sudo -n dd of=/etc/ssh/ssh_host_ed25519_key && sudo -n systemctl try-reload-or-restart ssh";
    assert_eq!(
        exec(&first, replace, &key(3).to_openssh(LineEnding::LF).unwrap())
            .await
            .0,
        0
    );
    assert!(log_in(dial().await, key(2), "ops", key(1)).await.is_none());
    assert!(log_in(dial().await, key(3), "ops", key(1)).await.is_some());
}

#[tokio::test]
async fn data_outlives_its_machine_and_formatting_it_again_is_recorded() {
    let mut bench = Bench::new();
    bench.add(provisioned(1)).await;
    bench.run("n1", "echo kept > /mnt/data/file && echo lost > /tmp/file");
    bench.destroy("n1").await;
    bench.reopen();
    bench.add(provisioned(1)).await;
    assert_eq!(
        bench.run("n1", "cat /mnt/data/file && test ! -e /tmp/file"),
        "kept\n"
    );
    assert_eq!(bench.violations(), []);
    bench.run("n1", "umount /mnt/data && mkfs.ext4 /dev/sdb");
    assert_eq!(bench.violations(), [ViolationKind::DataLoss]);
}

#[tokio::test]
async fn the_shell_agrees_with_a_real_one() {
    let mut bench = Bench::new();
    bench.add(machine(1)).await;
    let scripts = [
        r#"a='x  y'; printf '[%s]' $a "$a" '' "it's" 'a'"b"\ c"#,
        "false && echo a || echo b; ! true; echo $?",
        "for n in 1 2 3; do if [ $n = 1 ]; then echo one; elif test $n = 2; then echo two; else break; fi; done",
        "x=$(echo 'a b c' | cut -d ' ' -f 2); echo ${x}y # comment",
        "set -e; false || true; (exit 3) || echo $?; false; echo unreachable",
        "{ echo out; echo err >&2; } 2>/dev/null | grep out; cat /absent >/dev/null 2>&1; exit $?",
        r#"sh -c 'echo "$0 $1"' a b; until true; do echo never; done"#,
    ];
    for script in scripts {
        let real = std::process::Command::new("sh")
            .args(["-c", script])
            .output()
            .unwrap();
        let ours = bench
            .machines
            .step(|state| super::guest::execute(state, bench.id("n1"), "root", script, Vec::new()))
            .unwrap();
        assert_eq!(
            (Some(i32::from(ours.status)), ours.stdout),
            (real.status.code(), real.stdout),
            "{script}"
        );
    }
    for endless in [
        "while true; do true; done",
        &"(".repeat(5000),
        "echo 'sh /tmp/s' > /tmp/s; sh /tmp/s",
    ] {
        bench.refusal("n1", endless);
    }
}

#[tokio::test]
async fn the_rescue_system_writes_an_image() {
    let mut bench = Bench::new();
    bench
        .add(Machine {
            rescue: Some(Vec::new()),
            ..machine(1)
        })
        .await;
    let url = "https://factory.talos.dev/image/abc/v1.12.6/hcloud-amd64.raw.xz";
    bench.run("n1", &format!("curl -fsSL {url} | dd of=/dev/sda"));
    assert_eq!(bench.machines.written_image(bench.id("n1")), None);
    bench.run("n1", &format!("bash -euo pipefail -c 'blkdiscard -f /dev/sda; curl -fsSL {url} | xz -d | dd of=/dev/sda; sync'"));
    assert_eq!(
        bench.machines.written_image(bench.id("n1")).as_deref(),
        Some(url)
    );
}
