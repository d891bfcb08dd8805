//! k3s's snapshots of etcd in S3 as `backups`, whose keys can be references.

use keelwright_model::Backups;
use keelwright_model::references::OPENING;

use crate::outcome::Draft;
use crate::settings::Setting;

/// A source's settings for such snapshots, and its tool's defaults for the first three.
pub(crate) struct Snapshots<'a> {
    pub(crate) schedule: (Setting<'a>, &'static str),
    pub(crate) keep: (Setting<'a>, &'static str),
    pub(crate) endpoint: (Setting<'a>, Option<&'static str>),
    pub(crate) bucket: Setting<'a>,
    pub(crate) region: Setting<'a>,
    pub(crate) access_key: Setting<'a>,
    pub(crate) secret_key: Setting<'a>,
}

impl<'a> Snapshots<'a> {
    /// From a mapping of k3s's own options.
    pub(crate) fn of_k3s(options: &Setting<'a>) -> Self {
        for (name, option) in options.entries() {
            if name.starts_with("etcd-s3") {
                option.leave("`backups` has no such key");
            }
        }
        Self {
            schedule: (options.get("etcd-snapshot-schedule-cron"), "0 */12 * * *"),
            keep: (options.get("etcd-snapshot-retention"), "5"),
            endpoint: (options.get("etcd-s3-endpoint"), Some("s3.amazonaws.com")),
            bucket: options.get("etcd-s3-bucket"),
            region: options.get("etcd-s3-region"),
            access_key: options.get("etcd-s3-access-key"),
            secret_key: options.get("etcd-s3-secret-key"),
        }
    }

    pub(crate) fn add_to(self, draft: &mut Draft) {
        let (endpoint, usual) = self.endpoint;
        let usual = usual.filter(|_| !endpoint.document.is_computed(endpoint.path()));
        let host = endpoint.text().or(usual.map(String::from));
        let Some(host) = host.filter(|_| self.bucket.is_set()) else {
            let reason = "the file does not say where snapshots go: write `backups` yourself";
            return self.bucket.give_up(reason);
        };
        let mut backups = Backups::default();
        let (schedule, usual) = self.schedule;
        backups.schedule = (schedule.one_or_implied("backups.schedule", usual)).unwrap_or_default();
        let (keep, usual) = self.keep;
        backups.keep = (keep.one_or_implied("backups.keep", usual)).filter(|kept| *kept > 0);
        let s3 = &mut backups.s3;
        s3.endpoint = crate::settings::as_url(host);
        s3.bucket = self.bucket.text().unwrap_or_default();
        s3.region = self.region.text();
        endpoint.becomes("backups.s3.endpoint".into());
        self.bucket.becomes("backups.s3.bucket".into());
        self.region.becomes("backups.s3.region".into());
        schedule.becomes("backups.schedule".into());
        s3.access_key = key(&self.access_key, "s3-access-key", draft);
        s3.secret_key = key(&self.secret_key, "s3-secret-key", draft);
        draft.spec.backups = Some(backups);
    }
}

/// From a mapping of k3s's options in which `etcd-s3` may be on.
pub(crate) fn add_if_on(options: &Setting<'_>, draft: &mut Draft) {
    if options.get("etcd-s3").flag() == Some(true) {
        Snapshots::of_k3s(options).add_to(draft);
    }
}

/// A key that the source does not hold comes from the environment, as it does for hetzner-k3s.
fn key(setting: &Setting<'_>, name: &str, draft: &mut Draft) -> String {
    if let Some(value) = setting.text() {
        draft.keep_secret(setting.document, name, &value);
    } else {
        let variable = format!("ETCD_{}", name.to_uppercase().replace('-', "_"));
        let key = format!("secrets.values.{name}");
        (setting.document).defaulted(&key, format!("the variable {variable}"));
        let source = draft.spec.secrets.values.entry(name.to_owned());
        source.or_default().env = Some(variable);
    }
    format!("{OPENING}{name}}}")
}
