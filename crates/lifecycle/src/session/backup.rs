//! Getting a backup: from etcd itself, or from the bucket that the cluster saves them to.

use std::path::Path;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use keelwright_providers as providers;
use keelwright_providers::http::{Http, Method, Reply, Trust, Url};
use keelwright_render::backups;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use serde::Serialize;

use super::Session;
use crate::excerpt::excerpt;
use crate::kube::Api;
use crate::reach::Context;
use crate::{Backup, Error, Refusal, Result};

const SIGNED_FOR: Duration = Duration::from_secs(3600);
/// The HTTP client bounds each reply.
const PART_BYTES: usize = 16 << 20;

/// A backup in the bucket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BackupStatus {
    /// Its name in the cluster's folder.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// The seconds since it was taken.
    pub age_seconds: u64,
}

impl BackupStatus {
    /// `None` unless the name is one that the cluster gives, such as `20261231T060000Z-1.snapshot`.
    fn of(name: &str, bytes: u64, now: SystemTime) -> Option<Self> {
        let time = name
            .strip_suffix(".age")
            .unwrap_or(name)
            .strip_suffix(".snapshot")?
            .split('-')
            .next()?;
        let taken = time::OffsetDateTime::parse(
            time,
            &time::format_description::well_known::Iso8601::DEFAULT,
        )
        .ok()?;
        let age_seconds = now
            .duration_since(taken.into())
            .unwrap_or_default()
            .as_secs();
        Some(Self {
            name: name.to_owned(),
            bytes,
            age_seconds,
        })
    }
}

struct Bucket {
    http: Http,
    bucket: rusty_s3::Bucket,
    credentials: Credentials,
    /// With its final `/`.
    folder: String,
}

impl Bucket {
    fn of(cx: &Context) -> Result<Self> {
        let s3 = cx.render(backups::bucket)?.ok_or(Refusal::NoBackups)?;
        let unusable = |cause: String| Error::unexpected("backups.s3", cause);
        let endpoint = Url::parse(&format!("{}/", s3.endpoint.trim_end_matches('/')))
            .map_err(|it| unusable(it.to_string()))?;
        let bucket = rusty_s3::Bucket::new(
            endpoint,
            UrlStyle::Path,
            s3.bucket.clone(),
            s3.region().to_owned(),
        );
        Ok(Self {
            http: Http::new(&cx.connection, Trust::System)?,
            bucket: bucket.map_err(|it| unusable(it.to_string()))?,
            credentials: Credentials::new(s3.access_key, s3.secret_key),
            folder: backups::folder(cx.cluster(), &cx.lock()) + "/",
        })
    }

    async fn get(&self, url: Url, range: Option<String>) -> Result<Vec<u8>> {
        let request = || {
            let request = self.http.request(Method::GET, url.clone());
            range
                .iter()
                .fold(request, |request, range| request.header("range", range))
        };
        let read = |reply: Reply| {
            if reply.status.is_success() {
                return Ok(reply.body);
            }
            // The rest of the reply may repeat the request's signature.
            let text = String::from_utf8_lossy(&reply.body);
            let code = text
                .split_once("<Code>")
                .and_then(|it| it.1.split_once('<'))
                .map_or("", |it| it.0);
            Err(providers::Error::new(
                reply.class(),
                format!("the bucket answered {} {}", reply.status, excerpt(code)),
            ))
        };
        Ok(self.http.call(request, read).await?)
    }

    /// Oldest first.
    async fn list(&self) -> Result<Vec<BackupStatus>> {
        let (mut found, mut next, now) = (Vec::new(), None::<String>, SystemTime::now());
        loop {
            let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
            action.with_prefix(self.folder.clone());
            if let Some(token) = next.clone() {
                action.with_continuation_token(token);
            }
            let reply = self.get(action.sign(SIGNED_FOR), None).await?;
            let page = ListObjectsV2::parse_response(&String::from_utf8_lossy(&reply))
                .map_err(|_| Error::unexpected("the list of backups", "it is not S3's"))?;
            let own = page.contents.iter().filter_map(|it| {
                BackupStatus::of(
                    it.key.strip_prefix(&self.folder)?,
                    it.size.unwrap_or_default(),
                    now,
                )
            });
            found.extend(own);
            if page.next_continuation_token.is_none() || page.next_continuation_token == next {
                found.sort_by(|a, b| a.name.cmp(&b.name));
                return Ok(found);
            }
            next = page.next_continuation_token;
        }
    }

    async fn download(&self, backup: &BackupStatus) -> Result<Vec<u8>> {
        let (key, mut bytes) = (format!("{}{}", self.folder, backup.name), Vec::new());
        for start in (0..backup.bytes).step_by(PART_BYTES) {
            let url = self
                .bucket
                .get_object(Some(&self.credentials), &key)
                .sign(SIGNED_FOR);
            let last = backup.bytes.min(start.saturating_add(PART_BYTES as u64)) - 1;
            bytes.extend(self.get(url, Some(format!("bytes={start}-{last}"))).await?);
        }
        Ok(bytes)
    }
}

impl Session {
    /// Fetches a snapshot of etcd from a healthy control plane.
    ///
    /// # Errors
    /// If none answers, or the distribution manages its own etcd.
    pub fn backup(&self) -> BoxFuture<'_, Result<Backup>> {
        Box::pin(async move {
            let control = self.distribution.control_to("back it up")?;
            self.locate().await?;
            control
                .backup(&self.cx, Api::find(&self.cx, None).await?.server())
                .await
        })
    }

    /// The backups that the cluster has taken by itself, oldest first. It asks only their bucket.
    ///
    /// # Errors
    /// If the cluster file has no `backups`, or the bucket cannot be read.
    pub fn scheduled_backups(&self) -> BoxFuture<'_, Result<Vec<BackupStatus>>> {
        Box::pin(async move { Bucket::of(&self.cx)?.list().await })
    }

    /// Downloads the one of these that has a name, or else the newest, and says which it is.
    ///
    /// # Errors
    /// As [`scheduled_backups`](Self::scheduled_backups), and if there is no such backup or it is not whole.
    pub fn scheduled_backup<'a>(
        &'a self,
        name: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(BackupStatus, Backup)>> {
        Box::pin(async move {
            let bucket = Bucket::of(&self.cx)?;
            let all = bucket.list().await?;
            let Some(found) = all
                .iter()
                .rfind(|it| name.is_none_or(|name| it.name == name))
            else {
                let (folder, found) = (
                    bucket.folder,
                    Vec::from_iter(all.into_iter().map(|it| it.name)),
                );
                return Err(Refusal::NoSuchBackup { folder, found }.into());
            };
            let backup = Backup::open(
                &self.cx.project,
                Path::new(&found.name),
                bucket.download(found).await?,
            )?;
            Ok((found.clone(), backup))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backups_age_is_read_from_its_name() {
        let now = humantime::parse_rfc3339("2026-12-31T07:00:00Z").unwrap();
        let age = |name| BackupStatus::of(name, 1, now).map(|it| it.age_seconds);
        assert_eq!(age("20261231T060000Z.snapshot.age"), Some(3600));
        assert_eq!(age("20261231T080000Z.snapshot"), Some(0));
        assert_eq!(
            [age("notes.snapshot"), age("20261231T060000Z.txt")],
            [None, None]
        );
    }
}
