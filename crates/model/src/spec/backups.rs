//! Backups that the cluster takes by itself.

use super::section;

section! {
    /// Snapshots of etcd that the cluster takes by itself.
    #[schemars(extend("required" = ["schedule", "s3"]))]
    pub struct Backups {
        /// When, as in cron and in UTC, such as `0 */6 * * *`.
        pub schedule: String,
        /// How many to keep. Default: 14.
        pub keep: Option<u32>,
        /// Where to.
        pub s3: S3,
        /// An image with `sh`, `rclone` and `age`. Default: rclone's, to which each run adds age.
        pub image: Option<String>,
    }
}

impl Backups {
    /// How many to keep.
    pub fn keep(&self) -> u32 {
        self.keep.unwrap_or(14)
    }
}

section! {
    /// A bucket of a service that speaks S3.
    #[schemars(extend("required" = ["endpoint", "bucket", "accessKey", "secretKey"]))]
    pub struct S3 {
        /// The service's URL, without the bucket.
        pub endpoint: String,
        /// The bucket, which must exist.
        pub bucket: String,
        /// Its region. Default: `us-east-1`.
        pub region: Option<String>,
        /// The id of a key that may list, read, write and delete there.
        pub access_key: String,
        /// That key, best written as `${secrets.NAME}`.
        pub secret_key: String,
    }
}

impl S3 {
    /// The bucket's region.
    pub fn region(&self) -> &str {
        self.region.as_deref().unwrap_or("us-east-1")
    }
}
