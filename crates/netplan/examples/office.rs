//! Plans two sites of a dual-stack network, and prints the plan as it would be stored.

use std::error::Error;
use std::io::{Write, stdout};

use keelwright_netplan::{BlockRequest, HostRequest, NetworkRequest, Plan, Request};

fn site(name: &str) -> BlockRequest {
    let servers = ["dns", "files"].map(|role| HostRequest::new(format!("{name}-{role}")));
    let subnets = [
        BlockRequest::subnet(format!("{name}-servers"), servers)
            .ipv4_prefix(26)
            .hosts_from(10),
        BlockRequest::subnet(format!("{name}-desks"), []).ipv4_prefix(23),
    ];
    BlockRequest::container(name, subnets)
        .ipv4_prefix(20)
        .ipv6_prefix(56)
}

fn main() -> Result<(), Box<dyn Error>> {
    let ranges = ["10.8.0.0/16".parse()?, "fd12:3456:789a::/48".parse()?];
    let vpn = "10.8.0.0/22".parse()?;
    let company =
        NetworkRequest::divided("company", ranges, [site("oslo"), site("turin")]).reserve([vpn]);
    let plan = Request::new([company]).plan(&Plan::default())?;
    Ok(stdout().write_all(plan.to_json()?.as_bytes())?)
}
