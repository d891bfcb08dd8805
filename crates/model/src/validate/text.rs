//! What each kind of text may hold. These end up in commands, URLs, host names and other
//! programs' files, so anything that could be read there as syntax is refused here.

use std::net::IpAddr;

use url::Url;

/// A kind of text.
pub(super) struct Rule {
    pub(super) what: &'static str,
    pub(super) fix: &'static str,
    pub(super) allows: fn(&str) -> bool,
}

fn is_made_of(text: &str, most: usize, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    (1..=most).contains(&text.len()) && text.chars().all(is_allowed)
}

fn starts_plainly(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

fn is_token(text: &str, most: usize, punctuation: &str) -> bool {
    let ends_plainly = text.ends_with(|c: char| c.is_ascii_alphanumeric());
    is_made_of(text, most, punctuation) && starts_plainly(text) && ends_plainly
}

fn is_lower_case(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_uppercase())
}

fn is_label(text: &str, most: usize) -> bool {
    is_token(text, most, "-") && is_lower_case(text)
}

fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_token(label, 63, "-"))
}

fn is_host(text: &str) -> bool {
    // `10.0.0.256` is a mistyped address, not a name.
    let is_numeric = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    text.parse::<IpAddr>().is_ok() || (is_domain(text) && !is_numeric)
}

fn is_line(text: &str) -> bool {
    !text.contains(char::is_control)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.chars().all(|c| c.is_ascii_hexdigit())
}

fn is_reference(text: &str) -> bool {
    let climbs = || text.to_lowercase().replace("%2e", ".").contains("..");
    is_made_of(text, 2048, "-._~:/?@&=%+[]") && !text.starts_with('-') && !climbs()
}

fn is_pin(text: &str) -> bool {
    text.split_once('=').is_some_and(|(algorithm, digits)| {
        matches!((algorithm, digits.len()), ("sha256", 64) | ("sha512", 128))
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

fn is_url(text: &str, schemes: &[&str]) -> bool {
    let is_acceptable = |url: Url| {
        let is_anonymous = url.username().is_empty() && url.password().is_none();
        schemes.contains(&url.scheme()) && url.has_host() && is_anonymous
    };
    is_reference(text) && text.contains("://") && Url::parse(text).is_ok_and(is_acceptable)
}

fn is_public_key(text: &str) -> bool {
    let mut words = text.split_whitespace();
    let (kind, key) = (
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
    );
    let is_known_kind = ["ssh-", "ecdsa-", "sk-"]
        .iter()
        .any(|prefix| kind.starts_with(prefix));
    is_line(text.trim_end())
        && is_known_kind
        && is_made_of(kind, 64, "-@.")
        && is_made_of(key, 8192, "+/=")
}

pub(super) const CLUSTER_NAME: Rule = Rule {
    what: "a cluster's name",
    fix: "use up to 40 lower-case letters, digits and inner hyphens, starting with a letter",
    allows: |text| is_label(text, 40) && text.starts_with(|c: char| c.is_ascii_lowercase()),
};

pub(super) const NAME: Rule = Rule {
    what: "a name",
    fix: "use up to 40 lower-case letters, digits and inner hyphens",
    allows: |text| is_label(text, 40),
};

pub(super) const NODE_NAME: Rule = Rule {
    what: "a node's name",
    fix: "use a host name of up to 63 lower-case letters, digits, dots and inner hyphens",
    allows: |text| text.len() <= 63 && text.split('.').all(|label| is_label(label, 63)),
};

pub(super) const KUBERNETES_NAME: Rule = Rule {
    what: "a Kubernetes name",
    fix: "use up to 53 lower-case letters, digits and inner hyphens",
    allows: |text| is_label(text, 53),
};

pub(super) const WORD: Rule = Rule {
    what: "a plain name",
    fix: "use letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    allows: |text| is_made_of(text, 128, "._-") && starts_plainly(text) && !text.contains(".."),
};

pub(super) const REGION: Rule = Rule {
    what: "a location",
    fix: "use its short name in lower case, like `nbg1` or `westus2`",
    allows: |text| is_label(text, 63),
};

pub(super) const RESOURCE_GROUP: Rule = Rule {
    what: "a resource group's name",
    fix: "use up to 90 letters, digits, `.`, `_`, `-` and parentheses, not ending in `.`",
    allows: |text| is_made_of(text, 90, "._-()") && !text.ends_with('.'),
};

pub(super) const RESOURCE_POOL: Rule = Rule {
    what: "a resource pool's name",
    fix: "use letters, digits, `.`, `_` and `-`, with `/` between nested pools",
    allows: |text| text.split('/').all(WORD.allows),
};

pub(super) const DOMAIN: Rule = Rule {
    what: "a domain",
    fix: "write a DNS name in lower case with no final dot, like `example.internal`",
    allows: |text| is_domain(text) && is_lower_case(text),
};

pub(super) const HOST_AND_PORT: Rule = Rule {
    what: "a host and a port",
    fix: "write it like `api.example.com:6443`",
    allows: |text| {
        let is_named = |(host, port): (&str, &str)| {
            is_domain(host) && is_host(host) && port.parse::<u16>().is_ok()
        };
        text.parse::<std::net::SocketAddr>().is_ok() || text.split_once(':').is_some_and(is_named)
    },
};

pub(super) const HOST: Rule = Rule {
    what: "a host name or address",
    fix: "write it with no scheme or port, like `api.example.com`",
    allows: is_host,
};

pub(super) const CERTIFICATE_NAME: Rule = Rule {
    allows: |text| is_host(text.strip_prefix("*.").unwrap_or(text)),
    ..HOST
};

pub(super) const ENCRYPTION_SET: Rule = Rule {
    what: "the id of a disk encryption set",
    fix: "use the `id` that `az disk-encryption-set show` prints",
    allows: |text| match text.to_lowercase().split('/').collect::<Vec<_>>()[..] {
        [
            "",
            "subscriptions",
            subscription,
            "resourcegroups",
            group,
            "providers",
            "microsoft.compute",
            "diskencryptionsets",
            name,
        ] => {
            text.is_ascii()
                && (UUID.allows)(subscription)
                && (RESOURCE_GROUP.allows)(group)
                && is_made_of(name, 80, "_-")
        }
        _ => false,
    },
};

pub(super) const REGISTRY: Rule = Rule {
    what: "a registry",
    fix: "write its host, like `docker.io` or `registry.example.com:5000`, or `*` for all",
    allows: |text| text == "*" || (is_token(text, 255, ".-:") && !text.contains("..")),
};

pub(super) const URL: Rule = Rule {
    what: "a URL",
    fix: "write it like `https://example.com/path`, with no spaces and no credentials",
    allows: |text| is_url(text, &["http", "https"]),
};

pub(super) const HTTPS_URL: Rule = Rule {
    what: "an HTTPS URL",
    allows: |text| is_url(text, &["https"]),
    ..URL
};

pub(super) const PROXY: Rule = Rule {
    what: "a proxy's URL",
    fix: "write it like `http://proxy.example.com:3128`, with no path. It takes no login, since it reaches user data and pods' settings",
    allows: |text| {
        let authority = text.split_once("://").unwrap_or_default().1;
        (URL.allows)(text) && is_made_of(authority.trim_end_matches('/'), 262, ".-:[]")
    },
};
pub(super) const DESTINATION: Rule = Rule {
    what: "a domain, an address or a range",
    fix: "write one an item, like `example.com`, which covers the names below it, or `10.0.0.0/8`",
    allows: |text| {
        is_host(text.strip_prefix('.').unwrap_or(text)) || text.parse::<crate::Cidr>().is_ok()
    },
};
pub(super) const URL_PREFIX: Rule = Rule {
    what: "the start of a repository's URL",
    fix: "write what stands before `/v1.37/deb/`, like `https://mirror.example.com/core:/stable:`, with no credentials",
    allows: |text| {
        let is_whole = text.trim_end_matches('/').ends_with("/deb");
        (URL.allows)(text) && !text.contains('?') && !is_whole
    },
};
pub(super) const URL_PATH: Rule = Rule {
    what: "a URL's path",
    fix: "write it like `/healthz`",
    allows: |text| text.starts_with('/') && is_reference(text),
};

pub(super) const REFERENCE: Rule = Rule {
    what: "a name, id or URL",
    fix: "leave out spaces, quotes, commas and `..`",
    allows: is_reference,
};

pub(super) const IMAGE: Rule = Rule {
    fix: "leave out spaces, quotes, commas and `..`; a URL may end in `#sha256=` or `#sha512=` and the whole checksum",
    allows: |text| match text.split_once('#') {
        Some((url, pin)) => is_reference(url) && is_url(url, &["http", "https"]) && is_pin(pin),
        None => is_reference(text),
    },
    ..REFERENCE
};

pub(super) const LABEL_KEY: Rule = Rule {
    what: "a Kubernetes key",
    fix: "use up to 63 letters, digits and inner `.`, `_` or `-`, after an optional `example.com/`",
    allows: |text| match text.split_once('/') {
        Some((prefix, name)) => (DOMAIN.allows)(prefix) && is_token(name, 63, "._-"),
        None => is_token(text, 63, "._-"),
    },
};

pub(super) const LABEL_VALUE: Rule = Rule {
    what: "a Kubernetes value",
    fix: "use up to 63 letters, digits and inner `.`, `_` or `-`, or nothing",
    allows: |text| text.is_empty() || is_token(text, 63, "._-"),
};

pub(super) const USER: Rule = Rule {
    what: "a user's name",
    fix: "use up to 32 letters, digits, `.`, `_` and `-`, starting with a letter",
    allows: |text| {
        is_made_of(text, 32, "._-")
            && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    },
};

pub(super) const TIME_ZONE: Rule = Rule {
    what: "a time zone",
    fix: "write it like `Europe/Berlin` or `UTC`",
    allows: |text| is_token(text, 64, "/_+-"),
};

pub(super) const LOCALE: Rule = Rule {
    what: "a locale",
    fix: "write it like `en_US.UTF-8`",
    allows: |text| is_token(text, 64, "._@-"),
};

pub(super) const PACKAGE: Rule = Rule {
    what: "a package",
    fix: "write one package an item, like `nfs-common` or `jq=1.7.1-3`",
    allows: |text| is_made_of(text, 255, ".+:=~_-") && starts_plainly(text),
};

pub(super) const PUBLIC_KEY: Rule = Rule {
    what: "an SSH public key",
    fix: "paste the one line of a `.pub` file, like `ssh-ed25519 AAAA… you@example.com`",
    allows: is_public_key,
};

pub(super) const RECIPIENT: Rule = Rule {
    what: "an age public key, or an Ed25519 or RSA one of SSH",
    fix: "use the `age1…` line that `age-keygen -y` prints, or the one line of a `.pub` file",
    allows: |text| match text.split_once(' ') {
        Some(("ssh-ed25519" | "ssh-rsa", _)) => is_public_key(text),
        _ => text.starts_with("age1") && is_made_of(text, 4096, ""),
    },
};

pub(super) const NODE_PATH: Rule = Rule {
    what: "a path on a node",
    fix: "write an absolute path below `/` with no spaces and no `..`",
    allows: |text| {
        text.starts_with('/')
            && text.len() > 1
            && is_made_of(text, 255, "/._:@+-")
            && !text.contains("..")
    },
};

pub(super) const FILE: Rule = Rule {
    what: "a file's path",
    fix: "write a path on one line with no double quotes",
    allows: |text| !text.is_empty() && is_line(text) && !text.contains('"'),
};

pub(super) const LINE: Rule = Rule {
    what: "one line of text",
    fix: "remove its line breaks and control characters",
    allows: is_line,
};

pub(super) const OPTION: Rule = Rule {
    what: "an option's name",
    fix: "write it with no leading dashes, like `max-pods`",
    allows: |text| is_made_of(text, 128, "._+-") && starts_plainly(text),
};

pub(super) const UUID: Rule = Rule {
    what: "a subscription's id",
    fix: "use the id that `az account show --query id` prints",
    allows: |text| {
        text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && is_hex(&text.replace('-', ""), 32)
    },
};

pub(super) const FINGERPRINT: Rule = Rule {
    what: "a SHA-256 fingerprint",
    fix: "use the 64 hexadecimal digits that Proxmox shows under System, Certificates",
    allows: |text| is_hex(&text.replace(':', ""), 64),
};

pub(super) const SCHEMATIC: Rule = Rule {
    what: "a schematic's id",
    fix: "use the 64 hexadecimal digits that the Image Factory gave",
    allows: |text| is_hex(text, 64) && is_lower_case(text),
};

pub(super) const MAC: Rule = Rule {
    what: "a MAC address",
    fix: "write it like `02:00:5e:10:00:01`",
    allows: |text| text.len() == 17 && text.split(':').all(|byte| is_hex(byte, 2)),
};

pub(super) const ZONE: Rule = Rule {
    what: "an availability zone",
    fix: "use its number, like `1`",
    allows: |text| text.parse::<std::num::NonZeroU8>().is_ok() && starts_plainly(text),
};
