//! Load balancers: each port forwards, from the balancer's private address, to its healthy targets in turn.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use keelwright_sandbox::machines::{Listener, World};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::health::monitor;
use crate::network::{ipv4, private_address};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Forwarding {
    source: IpAddr,
    targets: Vec<(SocketAddr, watch::Receiver<bool>)>,
}

/// A port is served until its sender is dropped.
#[derive(Default)]
pub(crate) struct Balancers {
    ports: BTreeMap<SocketAddr, watch::Sender<Forwarding>>,
    /// By the balancer's address and the target's.
    health: Health,
}

type Health = BTreeMap<(IpAddr, SocketAddr), watch::Receiver<bool>>;

impl Balancers {
    pub(crate) async fn follow(&mut self, world: &World) -> io::Result<()> {
        let wanted = ports(world, &mut self.health);
        self.ports.retain(|port, _| wanted.contains_key(port));
        for (port, forwarding) in wanted {
            if let Some(serving) = self.ports.get(&port) {
                serving.send_replace(forwarding);
            } else {
                let (sender, receiver) = watch::channel(forwarding);
                tokio::spawn(serve(TcpListener::bind(port).await?, receiver));
                self.ports.insert(port, sender);
            }
        }
        Ok(())
    }
}

fn ports(world: &World, health: &mut Health) -> BTreeMap<SocketAddr, Forwarding> {
    let (mut ports, mut known) = (BTreeMap::new(), std::mem::take(health));
    for balancer in &world.load_balancers {
        let Some(source) = ipv4(&balancer.private_addresses) else {
            continue;
        };
        for listener in &balancer.listeners {
            let watched = |target: SocketAddr| {
                let begin = || monitor(listener.health_check.clone(), source, target.ip());
                let verdict = known.remove(&(source, target)).unwrap_or_else(begin);
                health.insert((source, target), verdict.clone());
                (target, verdict)
            };
            let targets = targets(world, listener).into_iter().map(watched).collect();
            let forwarding = Forwarding { source, targets };
            for address in ipv4(&balancer.public_addresses).into_iter().chain([source]) {
                ports.insert(SocketAddr::new(address, listener.port), forwarding.clone());
            }
        }
    }
    ports
}

fn targets(world: &World, listener: &Listener) -> Vec<SocketAddr> {
    let servers = world
        .machines
        .iter()
        .filter(|server| listener.targets.contains(&server.id));
    servers
        .filter_map(private_address)
        .map(|address| SocketAddr::new(address, listener.target_port))
        .collect()
}

async fn serve(listener: TcpListener, mut forwarding: watch::Receiver<Forwarding>) {
    for turn in 0.. {
        tokio::select! {
            Ok((client, _)) = listener.accept() => drop(tokio::spawn(forward(client, forwarding.borrow().clone(), turn))),
            changed = forwarding.changed() => if changed.is_err() { return },
        }
    }
}

async fn forward(
    mut client: TcpStream,
    Forwarding { source, targets }: Forwarding,
    turn: usize,
) -> io::Result<()> {
    let targets = Vec::from_iter(targets.iter().filter(|it| *it.1.borrow()).map(|it| it.0));
    for target in targets
        .iter()
        .cycle()
        .skip(turn % targets.len().max(1))
        .take(targets.len())
    {
        let socket = TcpSocket::new_v4()?;
        socket.bind(SocketAddr::new(source, 0))?;
        if let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, socket.connect(*target)).await {
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            return copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
    }
    Ok(())
}
