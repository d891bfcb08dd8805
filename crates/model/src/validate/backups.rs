//! `backups`.

use super::findings::Findings;
use super::text;
use crate::{ClusterSpec, Setup};

const SHORTHANDS: [&str; 5] = ["@hourly", "@daily", "@midnight", "@weekly", "@monthly"];
/// Each field's least and greatest number, and the names of its numbers.
const FIELDS: [(usize, usize, &str); 5] = [
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 6, "sun mon tue wed thu fri sat"),
];

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    let Some(backups) = &spec.backups else { return };
    if (found.distribution).is_some_and(|kind| kind.conventions().setup == Setup::Installer) {
        return found.error(
            "backups",
            "this distribution manages its own etcd",
            "use its own backups",
        );
    }
    if !is_schedule(&backups.schedule) {
        let fix = "write the minute, hour, day, month and weekday (0 to 6), like `\"0 */6 * * *\"`";
        found.error(
            "backups.schedule",
            "this is no schedule that Kubernetes takes",
            fix,
        );
    }
    if backups.keep() == 0 {
        found.error(
            "backups.keep",
            "each backup would be deleted at once",
            "keep at least 1",
        );
    }
    found.optional_text("backups.image", &backups.image, &text::REFERENCE);
    let s3 = &backups.s3;
    found.required_text(
        "backups.s3.endpoint",
        &s3.endpoint,
        &text::URL,
        "https://s3.example.com",
    );
    found.required_text("backups.s3.bucket", &s3.bucket, &text::DOMAIN, "etcd");
    found.optional_text("backups.s3.region", &s3.region, &text::WORD);
    found.required_text(
        "backups.s3.accessKey",
        &s3.access_key,
        &text::LINE,
        "backup",
    );
    found.required_text(
        "backups.s3.secretKey",
        &s3.secret_key,
        &text::LINE,
        "\"${secrets.s3}\"",
    );
    if s3.endpoint.starts_with("http:") && spec.secrets.recipients.is_empty() {
        let fix = "use HTTPS, or have backups encrypted by naming `secrets.recipients`";
        found.error(
            "backups.s3.endpoint",
            "all that the cluster holds would travel in the clear",
            fix,
        );
    }
}

fn is_schedule(schedule: &str) -> bool {
    let fields = Vec::from_iter(schedule.split(' ').filter(|it| !it.is_empty()));
    let is_field = |(field, (least, greatest, names)): (&&str, (usize, usize, &str))| {
        let number = |text: &str| {
            let named = names
                .split_whitespace()
                .position(|it| it.eq_ignore_ascii_case(text));
            named
                .map(|place| place + least)
                .or(text.parse().ok())
                .filter(|it| (least..=greatest).contains(it))
        };
        field.split(',').all(|part| {
            let (range, step) = part.split_once('/').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let is_range = number(first)
                .zip(number(last))
                .is_some_and(|(first, last)| first <= last);
            (is_range || range == "*") && step.parse::<u8>().is_ok_and(|it| it > 0)
        })
    };
    SHORTHANDS.contains(&schedule)
        || (fields.len() == FIELDS.len() && fields.iter().zip(FIELDS).all(is_field))
}

#[cfg(test)]
mod tests {
    use super::is_schedule;

    #[test]
    fn a_schedule_is_one_that_a_cron_job_takes() {
        for schedule in ["0 */6 * * *", "@daily", "5,35  1-4/2 31 Dec mon-fri"] {
            assert!(is_schedule(schedule), "{schedule}");
        }
        for schedule in [
            "",
            "* * * *",
            "60 * * * *",
            "0 0 * * 7",
            "0 4-1 * * *",
            "*/0 * * * *",
            "0 0 0 * *",
            "TZ=UTC 0 0 * * *",
        ] {
            assert!(!is_schedule(schedule), "{schedule}");
        }
    }
}
