//! The ways in which a cluster file names a machine's image.

use keelwright_model::{Architecture, Machine};
use keelwright_netplan::Lock;
use serde_json::{Value, json};

use super::arm::Id;
use crate::Image;
use crate::common::images::split_pin;
use crate::digest::digest;
use crate::http::Url;

pub(super) const FORMS: &str = "use `publisher:offer:sku:version`, the id of an image or of a gallery's image, \
    `/CommunityGalleries/…`, `/SharedGalleries/…`, or the https URL of a .vhd or .vhd.gz file";

/// Where a machine's image comes from.
pub(super) enum Source {
    Azure(OsImage),
    /// A VHD to import. Two of one fingerprint are the same image.
    Vhd {
        url: String,
        fingerprint: String,
    },
}

/// An image that Azure has.
#[derive(Clone)]
pub(super) enum OsImage {
    Marketplace(Urn),
    Resource(Id),
    CommunityGallery(String),
    SharedGallery(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Urn {
    pub(super) publisher: String,
    pub(super) offer: String,
    pub(super) sku: String,
    pub(super) version: String,
}

impl Source {
    /// The image that the cluster file names, or else the distribution's, or else Ubuntu.
    pub(super) fn of(machine: &Machine, needed: &Image) -> Option<Self> {
        match (&machine.image, needed) {
            (Some(named), _) => Self::parse(named),
            (None, Image::Disk { id, url }) => Some(Self::Vhd {
                url: url.clone(),
                fingerprint: digest(&format!("{id}{}", split_pin(url).1), 12),
            }),
            (None, Image::Stock) if machine.architecture() == Architecture::Arm64 => {
                Self::parse("Canonical:ubuntu-24_04-lts:server-arm64:latest")
            }
            (None, Image::Stock) => Self::parse("Canonical:ubuntu-24_04-lts:server:latest"),
        }
    }

    /// Whether it is a managed image, or becomes one.
    pub(super) fn is_managed(&self) -> bool {
        match self {
            Self::Vhd { .. } => true,
            Self::Azure(OsImage::Resource(id)) => !id.folded().contains("/galleries/"),
            Self::Azure(_) => false,
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let starts = |prefix| text.to_ascii_lowercase().starts_with(prefix);
        let image = if starts("https://") {
            let url = Url::parse(text)
                .ok()
                .filter(|url| url.path().ends_with(".vhd") || url.path().ends_with(".vhd.gz"))?;
            // The query may be a signature, which changes while the image does not.
            let place = format!("{}{}{}", url.authority(), url.path(), split_pin(text).1);
            return Some(Self::Vhd {
                url: text.to_owned(),
                fingerprint: digest(&place, 12),
            });
        } else if starts("/subscriptions/") {
            OsImage::Resource(Id::new(text))
        } else if starts("/communitygalleries/") {
            OsImage::CommunityGallery(text.to_owned())
        } else if starts("/sharedgalleries/") {
            OsImage::SharedGallery(text.to_owned())
        } else {
            let parts: [&str; 4] = text.split(':').collect::<Vec<_>>().try_into().ok()?;
            let [publisher, offer, sku, version] =
                parts.map(|part| is_plain_name(part).then(|| part.to_owned()));
            OsImage::Marketplace(Urn {
                publisher: publisher?,
                offer: offer?,
                sku: sku?,
                version: version?,
            })
        };
        Some(Self::Azure(image))
    }
}

/// Whether a name from the cluster file can stand as one segment of an ARM path.
fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.ends_with('.')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "._-()".contains(c))
}

impl Urn {
    /// Where the lock records which version `latest` was, so that all nodes start from the same one.
    pub(super) fn lock_key(&self) -> String {
        format!("azure.image.{}:{}:{}", self.publisher, self.offer, self.sku)
    }

    /// The version to use, unless that is still `latest`.
    pub(super) fn pinned<'a>(&'a self, lock: &'a Lock) -> Option<&'a str> {
        if self.version.eq_ignore_ascii_case("latest") {
            lock.resolved.get(&self.lock_key()).map(String::as_str)
        } else {
            Some(&self.version)
        }
    }
}

impl OsImage {
    /// A machine's `imageReference`.
    pub(super) fn reference(&self, lock: &Lock) -> Value {
        match self {
            Self::Marketplace(urn) => {
                json!({"publisher": urn.publisher, "offer": urn.offer, "sku": urn.sku, "version": urn.pinned(lock).unwrap_or("latest")})
            }
            Self::Resource(id) => json!({"id": id}),
            Self::CommunityGallery(id) => json!({"communityGalleryImageId": id}),
            Self::SharedGallery(id) => json!({"sharedGalleryImageId": id}),
        }
    }
}
