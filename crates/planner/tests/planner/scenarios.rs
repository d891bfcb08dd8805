//! A world in, the plan out, as committed snapshots.

use std::fmt::Write;

use keelwright_planner::Observed;
use keelwright_planner::*;
use strum::VariantNames;

use crate::cluster::{Cluster, Host, KUBEADM, TALOS, release};

fn running(servers: usize, workers: usize) -> Cluster {
    Cluster::planned(servers, workers, Origin::Made).running()
}

fn each(cluster: &mut Cluster, pool: &str, edit: impl Fn(&mut Host)) {
    (cluster
        .hosts
        .iter_mut()
        .filter(|it| it.name.starts_with(pool)))
    .for_each(edit);
}

fn lose(host: &mut Host) {
    host.wipe();
    host.exists = false;
}

fn replace(name: &str) -> Intent {
    Goal::Replace(name.to_owned()).into()
}

fn deleting_volumes() -> Intent {
    Intent {
        delete_volumes: true,
        ..Intent::default()
    }
}

fn chart(wanted: Option<Release>, claims: &[&str]) -> Vec<Addon> {
    vec![Addon {
        reasons: Vec::new(),
        name: "db".to_owned(),
        wanted,
        installed: Some((release("apps", "1.0.0"), Installed::Outdated)),
        claims: claims.iter().map(ToString::to_string).collect(),
    }]
}

fn shown(world: &World, intent: &Intent) -> String {
    let plan = match plan(world, intent) {
        Ok(plan) => plan,
        Err(refusal) => return format!("refused ({}): {refusal}", refusal.code()),
    };
    assert_eq!(audit(world, intent, &plan), []);
    let mut text = String::new();
    for (step, place) in plan.steps.iter().zip(0..) {
        let lines = Vec::from_iter(step.lines().iter().map(ToString::to_string));
        write!(text, "{place:2} {}", lines.join(", ")).unwrap();
        if step.after.len() != 1 || step.after[0] + 1 != place {
            write!(text, "  after {:?}", step.after).unwrap();
        }
        for gate in &step.gates {
            let gate = format!("{gate:?}");
            write!(text, "  <{}>", gate.split([' ', '(']).next().unwrap()).unwrap();
        }
        text.push('\n');
    }
    for change in plan.changes() {
        let flags = [
            (change.restarts, "restarts"),
            (change.loses_data, "loses data"),
        ];
        let flags = flags.iter().filter(|it| it.0).map(|it| it.1.to_owned());
        let reasons = change.reasons.iter().map(ToString::to_string);
        let notes = flags
            .chain(change.claims.clone())
            .chain(change.pods.clone())
            .chain(reasons);
        write!(text, "\n{}: {change}", change.stage).unwrap();
        notes.for_each(|note| write!(text, "; {note}").unwrap());
    }
    plan.warnings
        .iter()
        .for_each(|it| write!(text, "\nwarning: {it}").unwrap());
    text
}

/// `NAME: CLUSTER, INTENT, |cluster| EDIT;` and, for what the model lacks, `, |world| EDIT`.
macro_rules! scenarios {
    ($($name:ident: $cluster:expr, $intent:expr, $edit:expr $(, $seen:expr)?;)+) => {$(
        #[test]
        fn $name() {
            let (mut cluster, intent, edit): (_, Intent, fn(&mut Cluster)) = ($cluster, $intent, $edit);
            edit(&mut cluster);
            let seen: &[fn(&mut World)] = &[$($seen)?];
            let mut world = cluster.observe(&intent);
            seen.iter().for_each(|edit| edit(&mut world));
            insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
                insta::assert_snapshot!(shown(&world, &intent));
            });
        }
    )+};
}

scenarios! {
    new_cluster: Cluster::planned(3, 2, Origin::Made), Intent::default(), |it| {
        it.addons = vec![Addon { name: "cilium".to_owned(), wanted: Some(release("kube-system", "1")), ..Addon::default() }];
    };
    new_kubeadm_cluster_on_existing_machines: Cluster::planned(2, 1, Origin::Existing), Intent::default(), |it| it.rules = KUBEADM;
    new_cluster_until_the_control_plane: Cluster::planned(1, 1, Origin::Made), Intent { until: Stage::ControlPlane, ..Intent::default() }, |_| {};
    new_openshift_cluster: Cluster::planned(3, 1, Origin::Made), Intent::default(), |it| {
        it.installation = Some(Installation { bootstrap_machine: "bootstrap".to_owned(), ..Installation::default() });
    };
    openshift_control_plane_is_resized: running(3, 1), Intent::default(), |it| {
        it.installation = Some(Installation { bootstrapped: true, ..Installation::default() });
        it.host("control-1").cloud = Some(Action::Update);
    };
    half_made_founder_has_left_the_file: Cluster::planned(2, 0, Origin::Made), Intent::default(), |it| {
        let first = it.host("control-1");
        (first.exists, first.in_lock, first.wanted, first.state.founding) = (true, true, false, true);
    };
    silent_control_plane_before_founding: Cluster::planned(1, 0, Origin::Existing), Intent::default(), |it| it.host("control-1").silent = true;
    etcd_data_before_founding: Cluster::planned(2, 0, Origin::Existing), Intent::default(), |it| it.host("control-2").state.holds_etcd = true;

    grow_with_public_addresses_in_certificates: running(1, 0), Intent::default(), |it| {
        it.api_names_follow_machines = true;
        it.hosts.extend(Cluster::planned(3, 0, Origin::Made).hosts.split_off(1));
    };
    shrink_with_a_bare_pod: running(1, 2), Intent::default(), |it| it.host("work-2").wanted = false,
        |it| it.nodes[2].bare_pods = vec!["default/debug".to_owned()];
    file_and_lock_are_reverted: running(3, 1), Intent::default(), |it| {
        it.hosts[1..].iter_mut().for_each(|it| (it.wanted, it.in_lock) = (false, false));
    };
    file_and_lock_are_reverted_on_existing_machines: Cluster::planned(2, 1, Origin::Existing).running(), Intent::default(), |it| {
        it.hosts[1..].iter_mut().for_each(|it| (it.wanted, it.in_lock) = (false, false));
    };
    lock_from_another_branch_gives_a_taken_address: running(1, 2), Intent::default(), |it| {
        *it.host("work-1") = Host::planned("work-1", Role::Worker, Origin::Made);
        (it.host("work-2").wanted, it.host("work-2").in_lock) = (false, false);
    }, |it| (it.nodes[1].planned_address, it.nodes[2].address) = ("10.0.2.1".parse().ok(), "10.0.2.1".parse().ok());
    foreign_nodes_live_and_dead: running(1, 2), Intent::default(), |it| {
        each(it, "work", |it| (it.origin, it.wanted, it.in_lock) = (Origin::Foreign, false, false));
        it.host("work-2").sick = true;
    };
    all_control_planes_leave_with_their_load_balancer: running(1, 0), Intent::default(), |it| {
        it.host("control-1").wanted = false;
        it.hosts.push(Host::planned("control-new", Role::ControlPlane, Origin::Made));
    }, |it| it.api_front_moves = true;

    upgrade: running(3, 3), Intent::default(), |it| {
        it.max_unavailable = 2;
        each(it, "", |it| it.upgrades("v1.34.0", Effect::Reboot, Cause::Kubernetes));
    };
    kubeadm_is_upgraded_before_it_is_rebuilt: running(3, 0), Intent::default(), |it| {
        it.rules = KUBEADM;
        each(it, "", |it| { it.upgrades("v1.34.0", Effect::Reboot, Cause::Kubernetes); it.cloud = Some(Action::Replace); });
    };
    servers_agree_before_a_lost_one_is_replaced: running(3, 0), Intent::default(), |it| {
        each(it, "", |it| it.state.drift.push(Drift::new("option", Effect::Restart).caused_by(Cause::Shared)));
        lose(it.host("control-2"));
    };
    kubeadm_is_upgraded_while_all_control_planes_leave: running(1, 0), Intent::default(), |it| {
        (it.rules, it.host("control-1").wanted) = (KUBEADM, false);
        it.hosts.push(Host::planned("control-new", Role::ControlPlane, Origin::Made));
    }, |it| if let Observed::Present(state) = &mut it.nodes[0].machine {
        state.drift.push(Drift::new("version", Effect::Reboot).caused_by(Cause::Kubernetes));
    };
    upgrade_that_skips_a_minor: running(1, 0), Intent::default(), |it| it.hosts[0].upgrades("v1.35.0", Effect::Restart, Cause::Kubernetes);
    upgrade_of_k3s_past_its_stepping_stone: running(1, 0), Intent::default(), |it| {
        let drift = Drift::new("version", Effect::Restart).caused_by(Cause::Kubernetes);
        it.hosts[0].state.drift.push(drift.with_values("v1.33.3+k3s1", "v1.34.3+k3s1"));
    };
    upgrade_of_a_talos_pair: running(2, 0), Intent::default(), |it| {
        it.rules = TALOS;
        each(it, "", |it| it.upgrades("v1.34.0", Effect::Reboot, Cause::Image));
    };
    half_done_roll: running(3, 0), Intent::default(), |it| {
        it.host("control-1").differs("option", Effect::Restart);
        it.host("control-3").cordoned = true;
    };
    resize: running(3, 1), Intent::default(), |it| each(it, "", |it| it.cloud = Some(Action::Update));
    rebuild: running(2, 1), Intent::default(), |it| each(it, "", |it| it.cloud = Some(Action::Replace));
    rebuild_of_the_only_control_plane: running(1, 0), Intent::default(), |it| it.hosts[0].cloud = Some(Action::Replace);
    rebuild_while_no_other_control_plane_answers: running(3, 0), replace("control-1"), |it| each(it, "", |it| it.silent = true);
    rebuild_that_cannot_be_had: running(1, 2), Intent::default(), |it| each(it, "work", |it| it.cloud = Some(Action::Replace)),
        |it| it.cloud[0].blocked = Some("its image is on a host that is offline".to_owned());
    volume_is_unmounted_before_it_is_detached: running(1, 1), Intent::default(), |it| {
        let host = it.host("work-1");
        host.cloud = Some(Action::Update);
        host.state.drift.push(Drift::new("volumes.data", Effect::Reboot).caused_by(Cause::Release));
    };
    live_changes_stop_nothing: running(1, 2), Intent::default(), |it| {
        each(it, "work", |it| { it.mislabelled = true; it.differs("access.sshKeys", Effect::Live); });
    };

    lost_control_plane_and_worker: running(3, 1), Intent::default(), |it| {
        lose(it.host("control-1"));
        lose(it.host("work-1"));
    };
    replacement_is_still_booting: running(3, 0), Intent::default(), |it| {
        it.host("control-1").wipe();
        it.host("control-1").booting = true;
    };
    lost_quorum: running(3, 0), Intent::default(), |it| it.hosts[..2].iter_mut().for_each(lose);
    control_plane_has_left_etcd_and_is_back_in_the_file: running(3, 0), Intent::default(), |it| {
        let host = it.host("control-3");
        (host.member, host.registered, host.stopped) = (None, false, true);
    };
    dead_voter_leaves_before_a_newcomer_joins: running(3, 0), Intent::default(), |it| {
        (it.host("control-2").sick, it.host("control-2").wanted) = (true, false);
        it.hosts.push(Host::planned("control-4", Role::ControlPlane, Origin::Made));
    };
    host_is_down: running(1, 2), Intent::default(), |it| {
        (it.host("work-1").host_is_down, it.host("work-1").wanted) = (true, false);
        it.host("work-2").differs("option", Effect::Restart);
    };
    locked_out_by_the_firewall: running(1, 1), Intent::default(), |it| (it.locked_out, it.host("work-1").wanted) = (true, false);
    api_is_down_for_a_bad_option: running(3, 0), Intent::default(), |it| {
        each(it, "", |it| { it.sick = true; it.differs("option", Effect::Restart); });
    };
    nothing_is_found: running(1, 1), Goal::Destroy.into(), |it| each(it, "", lose), |it| it.cloud_is_empty = true;

    replace_ignores_other_edits: running(1, 3), replace("work-1"), |it| {
        it.host("work-2").differs("option", Effect::Restart);
        it.host("work-3").wanted = false;
        it.addons = chart(None, &[]);
    };
    replace_during_an_upgrade: running(1, 1), replace("work-1"), |it| each(it, "", |it| it.upgrades("v1.34.0", Effect::Restart, Cause::Kubernetes));
    replace_of_a_silent_existing_machine: Cluster::planned(1, 1, Origin::Existing).running(), replace("work-1"), |it| it.host("work-1").silent = true;
    restore_of_a_healthy_cluster: running(3, 1), Goal::Restore.into(), |_| {};
    restore_back_from_an_upgrade: running(1, 1), Goal::Restore.into(), |it| each(it, "", |it| it.upgrades("v1.32.0", Effect::Restart, Cause::Kubernetes));
    destroy_on_existing_machines: Cluster::planned(1, 2, Origin::Existing).running(), Goal::Destroy.into(), |_| {};

    local_claim_is_refused: running(1, 1), replace("work-1"), |it| it.host("work-1").claims = vec!["apps/db".to_owned()];
    local_claim_is_given_up: running(1, 1), deleting_volumes(), |it| {
        (it.host("work-1").claims, it.host("work-1").wanted) = (vec!["apps/db".to_owned()], false);
    };
    protect_refuses_every_loss: running(1, 0), deleting_volumes(), |it| (it.protected, it.addons) = (true, chart(None, &["apps/db"]));
    chart_changes_namespace: running(1, 0), deleting_volumes(), |it| it.addons = chart(Some(release("data", "1.0.0")), &["apps/db"]);

    autoscaled_nodes_are_left_alone: running(1, 0), Intent::default(), |_| {}, |it| autoscale(it, 3, false);
    autoscaled_nodes_give_way_one_by_one: running(1, 0), Intent::default(), |it| each(it, "", |it| it.upgrades("v1.34.0", Effect::Restart, Cause::Kubernetes)), |it| autoscale(it, 2, true);
    autoscaled_pool_is_removed: running(1, 0), Intent::default(), |_| {}, |it| {
        autoscale(it, 2, true);
        it.pools.pop();
    };
    autoscaled_node_with_a_local_claim_is_refused: running(1, 0), Intent::default(), |_| {}, |it| {
        autoscale(it, 1, true);
        it.nodes[1].claims = vec!["apps/db".to_owned()];
    };
    autoscaled_machine_with_no_node_goes_before_the_wait: running(1, 0), Intent::default(), |it| {
        it.addons = chart(Some(release("apps", "2.0.0")), &[]);
        it.addons[0].name = World::AUTOSCALER.to_owned();
    }, |it| {
        autoscale(it, 1, true);
        it.nodes[1].registration = Observed::Absent;
    };
    counted_nodes_wait_for_their_autoscaled_successors: running(1, 2), Intent::default(), |it| each(it, "work", |it| it.wanted = false), |it| {
        it.pools[1].autoscaled = true;
        it.nodes[1..].iter_mut().for_each(|it| it.succeeded_by = Some("work".to_owned()));
    };

destroy_stops_the_autoscaler_first: running(1, 0), Goal::Destroy.into(), |_| {}, |it| autoscale(it, 2, true);
}

/// Adds the pool `burst`. Its machines are deleted if they are `spent`.
fn autoscale(world: &mut World, count: usize, spent: bool) {
    world.pools.push(Pool {
        name: "burst".to_owned(),
        max_unavailable: 1,
        autoscaled: true,
    });
    for name in (1..=count).map(|number| format!("burst-{number}")) {
        let drift = Vec::from_iter(spent.then(|| Drift::new("template", Effect::Reboot)));
        let mut change = Change::new(Action::Delete, kind::MACHINE, &name, Stage::Cleanup);
        change.machine = Some(name.clone());
        world.cloud.extend(spent.then_some(CloudChange {
            change,
            after: Vec::new(),
            blocked: None,
        }));
        world.nodes.push(Node {
            name,
            role: Role::Worker,
            origin: Origin::Autoscaled,
            group: Some("burst".to_owned()),
            machine: Observed::Present(NodeState {
                joined: true,
                drift,
                ..NodeState::default()
            }),
            registration: world.nodes[0].registration.clone(),
            ..Node::default()
        });
    }
}

#[test]
fn an_approval_covers_later_nodes_of_a_pool_that_it_rolls_unless_they_hold_data() {
    let intent = deleting_volumes();
    let seen = |count, spent| {
        let mut world = running(1, 0).observe(&intent);
        autoscale(&mut world, count, spent);
        world
    };
    let beyond = |approved: &World, now: &World| {
        plan(now, &intent)
            .unwrap()
            .beyond(&plan(approved, &intent).unwrap(), now)
            .map(|it| it.name)
    };
    let mut grown = seen(2, true);
    assert_eq!(beyond(&seen(1, true), &grown), None);
    assert_eq!(beyond(&seen(1, false), &grown).unwrap(), "burst-1");
    grown.nodes[2].claims = vec!["apps/db".to_owned()];
    assert_eq!(beyond(&seen(1, true), &grown).unwrap(), "burst-2");
}

#[test]
fn the_audit_finds_an_autoscaled_pool_that_is_emptied_at_once() {
    let (intent, mut world) = (Intent::default(), running(1, 0).observe(&Intent::default()));
    autoscale(&mut world, 3, true);
    world.pools[2].max_unavailable = 3;
    let hasty = plan(&world, &intent).unwrap();
    assert_eq!(audit(&world, &intent, &hasty), []);
    world.pools[2].max_unavailable = 1;
    assert_ne!(audit(&world, &intent, &hasty), []);
}

#[test]
fn refusals_keep_their_codes() {
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(Refusal::VARIANTS.join("\n"));
    });
}
