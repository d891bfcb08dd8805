//! How a joined node differs from the cluster file.

use keelwright_model::K3s as Settings;
use keelwright_planner::{Cause, Drift, Effect};
use keelwright_render::k3s::{self as render, CONFIG};
use serde_json::Value;

use super::config::{node_files, running_entry, unwanted};
use super::shared;
use super::{adoption, encryption, install, service};
use crate::Result;
use crate::nodes::credentials::Credentials;
use crate::nodes::stopped_service;
use crate::nodes::values::{Takes, explained};
use crate::reach::Host;
use crate::reach::{Context, Machine};

pub(super) async fn find(
    cx: &Context,
    settings: &Settings,
    machine: &Machine,
    host: &Host,
) -> Result<Vec<Drift>> {
    let restart = |field: String| Drift::new(field, Effect::Restart);
    let mut drift = Vec::new();

    let running = install::version(host).await?.unwrap_or_default();
    let wanted = settings.version.to_string();
    if running != wanted {
        let version = restart("distribution.k3s.version".into()).caused_by(Cause::Kubernetes);
        drift.push(version.with_values(running, wanted));
    }

    let (node, config) = (
        cx.wanted(machine)?,
        super::config::in_force(cx, machine, host).await?,
    );
    let mut files = node_files(cx, machine, running_entry(cx, machine))?;
    let rendered = files.iter().find(|file| file.path == CONFIG);
    let [from, to] = [
        &config[..],
        rendered.map_or(&[][..], |it| it.content.as_ref()),
    ]
    .map(|text| serde_saphyr::from_slice::<Value>(text).unwrap_or_default());
    let mut surplus = Vec::from_iter(unwanted(&files));
    let mut options = if adoption::is_as_found(cx, machine, host).await? {
        let (options, others) = adoption::differences(cx, machine, host, &files).await?;
        drift.extend(others.into_iter().map(restart));
        surplus.clear();
        files = files
            .iter()
            .filter(|file| file.path == render::KUBE_VIP)
            .cloned()
            .collect();
        options
    } else {
        cx.render(|inputs| render::changed_options(inputs, node, &config))?
    };
    options.retain(|it| it != encryption::OPTION);
    for option in options {
        let cause = shared::cause(cx, machine, &option, &config).await;
        let found = restart(format!("k3s option {option}")).caused_by(cause);
        let values = [&from[&option], &to[&option]];
        drift.push(explained(&cx.project, found, values, Takes::Literals));
    }
    let inherited = shared::outdated(cx, machine, host).await?.into_iter();
    drift.extend(inherited.map(|it| restart(format!("the servers' option {it}"))));
    drift.extend(encryption::drift(cx, machine, host).await?);
    drift.extend(
        Credentials::read(host, &super::renewal::certificates(machine))
            .await?
            .drift(cx, machine)?,
    );

    let surplus = host.digests(&surplus).await?;
    files.retain(|file| file.path != CONFIG);
    let outdated = host
        .outdated(files)
        .await?
        .into_iter()
        .map(|file| file.path);
    drift.extend(outdated.chain(surplus.into_keys()).map(restart));

    let unit = service::unit(machine);
    drift.extend(stopped_service(unit, &host.service_state(unit).await?));
    Ok(drift)
}
