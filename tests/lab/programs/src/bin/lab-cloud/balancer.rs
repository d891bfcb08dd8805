//! Load balancers: each port forwards, from the balancer's private address, to its targets in turn.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use keelwright_sandbox::machines::{Listener, World};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::network::{ipv4, private_address};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Forwarding {
    source: IpAddr,
    targets: Vec<SocketAddr>,
}

/// A port is served until its sender is dropped.
#[derive(Default)]
pub(crate) struct Balancers(BTreeMap<SocketAddr, watch::Sender<Forwarding>>);

impl Balancers {
    pub(crate) async fn follow(&mut self, world: &World) -> io::Result<()> {
        let wanted = ports(world);
        self.0.retain(|port, _| wanted.contains_key(port));
        for (port, forwarding) in wanted {
            if let Some(serving) = self.0.get(&port) {
                serving.send_replace(forwarding);
            } else {
                let (sender, receiver) = watch::channel(forwarding);
                tokio::spawn(serve(TcpListener::bind(port).await?, receiver));
                self.0.insert(port, sender);
            }
        }
        Ok(())
    }
}

fn ports(world: &World) -> BTreeMap<SocketAddr, Forwarding> {
    let mut ports = BTreeMap::new();
    for balancer in &world.load_balancers {
        let Some(source) = ipv4(&balancer.private_addresses) else {
            continue;
        };
        for listener in &balancer.listeners {
            let forwarding = Forwarding {
                source,
                targets: targets(world, listener),
            };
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
