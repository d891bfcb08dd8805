//! Changing the user and the SSH port of a running machine. The old ones go once the new ones work.

use keelwright_netplan::Login;
use keelwright_render::os::{sshd_settings, sudoers};

use super::keys::authorized_keys_path;
use crate::Result;
use crate::reach::{Context, Host, Machine};

/// Where cloud-init lets the first user `sudo`.
const FIRST_SUDOERS: &str = "/etc/sudoers.d/90-cloud-init-users";

fn logins(cx: &Context, machine: &Machine) -> (Login, Login) {
    let wanted = cx.wanted_login(machine);
    let current = cx.dialer.login_of(&machine.name);
    (current.unwrap_or_else(|| wanted.clone()), wanted)
}

/// The users other than this one whom an unfinished change has left with `sudo`.
async fn former_users(host: &Host, user: &str) -> Result<Vec<String>> {
    let rules = host
        .answer(&["cat", &sudoers(&[]).path])
        .await?
        .unwrap_or_default();
    let users = rules.lines().filter_map(|rule| rule.split(' ').next());
    Ok(users.filter(|it| *it != user).map(str::to_owned).collect())
}

async fn listens_only_on(host: &Host, port: u16) -> Result<bool> {
    Ok(host
        .outdated(vec![sshd_settings(&[port])])
        .await?
        .is_empty())
}

/// The names of what differs.
pub(super) async fn outdated(cx: &Context, machine: &Machine, host: &Host) -> Result<Vec<String>> {
    if cx.adopted_login(&machine.name).is_some() {
        return Ok(Vec::new());
    }
    let (current, wanted) = logins(cx, machine);
    let user = current.user != wanted.user || !former_users(host, &wanted.user).await?.is_empty();
    let port = !listens_only_on(host, wanted.port).await?;
    let fields = [("os.user", user), ("os.sshPort", port)].into_iter();
    Ok(fields.filter(|it| it.1).map(|it| it.0.to_owned()).collect())
}

pub(super) async fn converge(cx: &Context, machine: &Machine) -> Result<()> {
    if cx.adopted_login(&machine.name).is_some() {
        return Ok(());
    }
    let mut host = cx.host(machine).await?;
    let (current, wanted) = logins(cx, machine);
    if current.user != wanted.user {
        add_user(cx, &host, &wanted.user).await?;
    }
    if current.port != wanted.port {
        listen_on(&host, &[current.port, wanted.port]).await?;
    }
    if current != wanted {
        host = switch(cx, machine, current, wanted.clone()).await?;
    }
    let former = former_users(&host, &wanted.user).await?;
    for user in &former {
        host.run(&["rm", "-f", &authorized_keys_path(user), FIRST_SUDOERS])
            .await?;
    }
    if !former.is_empty() {
        host.write_all(&[sudoers(&[&wanted.user])]).await?;
    }
    if !listens_only_on(&host, wanted.port).await? {
        listen_on(&host, &[wanted.port]).await?;
    }
    Ok(())
}

async fn add_user(cx: &Context, host: &Host, user: &str) -> Result<()> {
    if !host.holds(&["id", "-u", user]).await? {
        // A group may have the name already.
        host.run(&[
            "useradd",
            "--create-home",
            "--no-user-group",
            "--shell=/bin/bash",
            user,
        ])
        .await?;
    }
    let keys = cx.render(keelwright_render::authorized_keys)?.join("\n") + "\n";
    host.write_as(user, &authorized_keys_path(user), 0o600, keys.as_bytes())
        .await?;
    let mut users = former_users(host, user).await?;
    users.retain(|it| it != host.user());
    let users = users.iter().map(String::as_str).chain([host.user(), user]);
    host.write_all(&[sudoers(&Vec::from_iter(users))]).await
}

/// Sessions that are open outlive the restart.
async fn listen_on(host: &Host, ports: &[u16]) -> Result<()> {
    host.write_all(&[sshd_settings(ports)]).await?;
    // Where systemd holds the socket, it takes the ports from sshd's settings on a reload.
    host.run(&["systemctl", "daemon-reload"]).await?;
    host.attempt(&["systemctl", "try-restart", "ssh.socket"])
        .await?;
    host.run(&["systemctl", "restart", "ssh"]).await.map(drop)
}

/// Logs in the new way. If that fails, the old one stays on record.
async fn switch(cx: &Context, machine: &Machine, old: Login, new: Login) -> Result<Host> {
    let record = |login| {
        cx.dialer.drop_connection(&machine.name);
        cx.update_lock(|lock| {
            if let Some(entry) = lock.machines.get_mut(&machine.name) {
                entry.login = Some(login);
            }
        })
    };
    record(new)?;
    let opened = cx.host(machine).await;
    if opened.is_err() {
        record(old)?;
    }
    opened
}
