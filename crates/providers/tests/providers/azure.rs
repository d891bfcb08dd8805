//! The Azure provider against its stand-in.

use keelwright_providers::Goal;
use keelwright_providers::http::{Method, Reply};
use keelwright_sandbox::{Service, Weather};
use serde_json::Value;

use crate::origins::{ELSEWHERE, LOOKALIKE, redirect};
use crate::trial::{EVERYTHING, Trial};
use crate::weather::FaultProfile;

pub(crate) const SMALL: &str = "
version: 1
name: prod
provider:
  azure: {subscription: 00000000-0000-0000-0000-000000000000, location: westus2}
distribution: {k3s: {version: v1.34.10+k3s1}}
access: {allow: [203.0.113.0/24]}
pools:
  - name: main
    role: controlPlane
    count: 1
    machine: {type: Standard_D2s_v5}
    volumes: [{name: data, size: 10GiB}]
";
const ARM: &str = "management.azure.com";
const AUTHORITY: &str = "login.microsoftonline.com";
pub(crate) const MACHINE: &str = "prod-rg/providers/Microsoft.Compute/virtualMachines/prod-main-01";

const CLIMATE: FaultProfile = FaultProfile {
    small: SMALL,
    workers: "  - {name: web, count: 2, machine: {type: Standard_D2s_v5}}\n",
    machine: "prod-main-01",
    creation: ("PUT", "/virtualMachines/prod-main-01"),
    list: "/natGateways",
    refusals: &[
        // Each time with a new token.
        (401, "InvalidAuthenticationTokenTenant", 3, "tenant"),
        (403, "AuthorizationFailed", 1, "Contributor"),
        (403, "RequestDisallowedByPolicy", 1, "exemption"),
        (409, "SkuNotAvailable", 1, "another machine type"),
        (400, "InvalidParameter", 1, "put that right"),
    ],
    outage: "ServiceUnavailable",
    late_failure: ("virtualMachines/prod-main-01", "InternalServerError"),
    quota: (2, "approved Cores quota", "raise the subscription's quota"),
    poll: ("/operations/", "Azure to finish"),
};

weather_tests!(CLIMATE);

/// Calls `path`, which starts with a group's name, as someone else in the subscription.
pub(crate) async fn arm(trial: &Trial, method: &str, path: &str, body: Value) -> Value {
    let groups = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups";
    // The stand-in's first page of machines is empty, so lists start after it.
    let target = format!("{groups}/{path}?api-version=2025-04-01&$skiptoken=/");
    trial.meddle(Service::Azure, method, &target, body).await
}

#[tokio::test]
async fn a_machine_that_was_stopped_by_hand_is_started() {
    let trial = Trial::new(SMALL).await;
    trial.reach(Goal::APPLY).await;
    for action in ["powerOff", "deallocate"] {
        arm(&trial, "POST", &format!("{MACHINE}/{action}"), Value::Null).await;
        let survey = trial.survey(Goal::APPLY).await;
        let drift = &survey.changes()[0];
        assert_eq!(drift.reasons[0].to_string(), "running: false -> true");
        assert!(drift.is_harmless());
        assert_eq!(
            trial.reach(Goal::APPLY).await,
            ["update machine prod-main-01"]
        );
        let view = arm(
            &trial,
            "GET",
            &format!("{MACHINE}/instanceView"),
            Value::Null,
        )
        .await;
        assert_eq!(view["statuses"][1]["code"], "PowerState/running");
    }
}

#[tokio::test]
async fn an_idle_plan_costs_the_same_for_more_nodes() {
    let mut trial = Trial::new(SMALL).await;
    let each = "machine: {type: Standard_D2s_v5}, volumes: [{name: d, size: 10GiB}]";
    let pool = |count| format!("{SMALL}  - {{name: web, count: {count}, {each}}}\n");
    let few = trial.cost_of_idle_plan(&pool(1)).await;
    assert_eq!(trial.cost_of_idle_plan(&pool(6)).await, few);
    // A token, the group and 18 lists, of which the stand-in begins three with an empty page.
    assert_eq!(few, 23);
}

#[tokio::test]
async fn tokens_that_expire_midway_are_renewed() {
    let (trial, mut weather) = (Trial::new(SMALL).await, Weather::bad(1));
    (weather.failing_calls, weather.failing_operations) = (0.0, 0.0);
    (weather.list_lag_seconds, weather.token_uses) = (0, Some(30));
    trial.fault(|faults| faults.weather = Some(weather)).await;
    trial.reach(Goal::APPLY).await;
    assert!(trial.log().iter().filter(|it| it.host == AUTHORITY).count() >= 3);
}

#[tokio::test]
async fn one_operator_is_admitted_at_a_time() {
    // The hold lies in the group, which a first run makes for it and leaves.
    let trial = Trial::new(SMALL).await;
    trial.run(Goal::APPLY).await.unwrap();
    trial.admits_one_operator_at_a_time().await;
}

#[tokio::test]
async fn a_namesake_is_left_alone() {
    Trial::new(SMALL).await.leaves_a_namesake_alone(SMALL).await;
}

#[tokio::test]
async fn the_secret_the_token_and_each_signature_go_to_one_host_each() {
    let image = "https://images.example.com/disk.vhd?key=for-the-image";
    let mut trial = Trial::new(&format!("{SMALL}os: {{image: '{image}'}}")).await;
    let to_mirror = move |_: &Method, url: &str, reply: &mut Reply| {
        if url == image {
            redirect(reply, 302, &format!("https://{ELSEWHERE}/disk.vhd"));
        }
    };
    let heard = trial.intercept(to_mirror).await;
    trial.reach(Goal::APPLY).await;
    trial.reach(EVERYTHING).await;

    assert!(heard.hosts().contains(&ELSEWHERE.to_owned()));
    assert_eq!(heard.hosts_given("client_secret="), [AUTHORITY]);
    assert_eq!(heard.hosts_given("sandbox-token-"), [ARM]);
    assert_eq!(heard.hosts_given("for-the-image"), ["images.example.com"]);
    let signed = heard.hosts_given("sig=");
    assert!(
        matches!(&signed[..], [host] if host.ends_with(".blob.core.windows.net")),
        "{signed:?}"
    );
}

#[tokio::test]
async fn no_call_with_a_credential_follows_a_redirect() {
    Trial::new(SMALL).await.follows_no_redirect_from(ARM).await;

    let yaml = format!("{SMALL}os: {{image: 'https://images.example.com/disk.vhd'}}");
    let mut trial = Trial::new(&yaml).await;
    for origin in [AUTHORITY, ".blob."] {
        let alter = move |_: &Method, url: &str, reply: &mut Reply| {
            if url.contains(origin) {
                redirect(reply, 307, &format!("https://{ELSEWHERE}/"));
            }
        };
        let heard = trial.intercept(alter).await;
        let error = trial.run(Goal::APPLY).await.unwrap_err().to_string();
        assert!(
            error.contains("follows a redirect") && !error.contains("sig="),
            "{error}"
        );
        assert!(!heard.hosts().contains(&ELSEWHERE.to_owned()));
    }
}

/// Has the link called `name`, which is a header or a field of a page, lead to `origin`.
fn mislead(reply: &mut Reply, name: &'static str, origin: &str) {
    let turned = |link: &str| link.replace(&format!("https://{ARM}"), origin);
    if let Some(link) = reply.header(name).map(turned) {
        reply.headers.remove("azure-asyncoperation");
        reply.headers.insert(name, link.parse().unwrap());
    } else if let Ok(mut page) = reply.json::<Value>()
        && let Some(link) = page[name].as_str().map(turned)
    {
        page[name] = link.into();
        reply.body = page.to_string().into();
    }
}

#[tokio::test]
async fn the_token_follows_no_link_to_another_origin() {
    let mut trial = Trial::new(SMALL).await;
    trial.run(Goal::APPLY).await.unwrap();
    let origins = [
        format!("https://{ELSEWHERE}"),
        format!("https://{LOOKALIKE}"),
        format!("https://{ARM}@{ELSEWHERE}"),
        format!("https://{ARM}:8443"),
        format!("http://{ARM}"),
    ];
    for (name, origin) in ["nextLink", "azure-asyncoperation", "location"]
        .into_iter()
        .flat_map(|name| origins.clone().map(|origin| (name, origin)))
    {
        // Starting it is an operation, with both headers.
        arm(
            &trial,
            "POST",
            &format!("{MACHINE}/deallocate"),
            Value::Null,
        )
        .await;
        let heard = trial
            .intercept(move |_, _, reply| mislead(reply, name, &origin))
            .await;
        let error = trial.run(Goal::APPLY).await.unwrap_err().to_string();
        assert!(
            error.contains("links to somewhere other than"),
            "{name}: {error}"
        );
        assert_eq!(heard.hosts(), [AUTHORITY, ARM]);
    }
}
