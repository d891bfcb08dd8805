//! Resource ids.

use super::kinds::{ADDRESSABLE_PARTS, GROUP, Kind};

/// What a path names.
pub(super) enum Target {
    Resource(Id),
    /// A sub-resource in its parent's document: the parent, the list, and its name unless the list is meant.
    Part(Id, &'static str, Option<String>),
    /// All of a kind below a scope, which is a key.
    Collection(&'static Kind, String),
    /// Something to do to a resource, or to read of it.
    Action(Id, String),
}

#[derive(Clone)]
pub(super) struct Id {
    pub(super) kind: &'static Kind,
    /// As the caller spelt it.
    pub(super) text: String,
}

impl Id {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let segments: Vec<_> = text
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let kind = Kind::named(&type_name(&segments)).filter(|_| segments.len() % 2 == 0)?;
        Some(Self {
            kind,
            text: format!("/{}", segments.join("/")),
        })
    }

    pub(super) fn key(&self) -> String {
        self.text.to_lowercase()
    }

    pub(super) fn name(&self) -> &str {
        last_segment(&self.text)
    }

    /// The key of its resource group, if it is in one.
    pub(super) fn group(&self) -> Option<String> {
        let key = self.key();
        let segments: Vec<_> = key.split('/').take(5).collect();
        (self.kind.name != GROUP && segments.get(3) == Some(&"resourcegroups"))
            .then(|| segments.join("/"))
    }

    /// The key of the resource that it is a child of.
    pub(super) fn parent(&self) -> Option<String> {
        (self.kind.name.matches('/').count() > 1).then(|| top_level(&self.key()))
    }

    /// The id as replies spell it: some services change the case of what they were sent.
    pub(super) fn as_replied(&self) -> String {
        let mut segments: Vec<_> = self.text.split('/').map(str::to_owned).collect();
        if let [_, _, _, keyword, group, rest @ ..] = &mut segments[..]
            && keyword.eq_ignore_ascii_case("resourceGroups")
        {
            *keyword = if self.kind.namespace() == "Microsoft.ManagedIdentity" {
                "resourcegroups"
            } else {
                "resourceGroups"
            }
            .to_owned();
            if self.kind.name.contains("/privateDnsZones") {
                *group = group.to_lowercase();
                rest.last_mut()
                    .into_iter()
                    .for_each(|name| *name = name.to_lowercase());
            } else if self.kind.namespace() == "Microsoft.Compute" {
                *group = group.to_uppercase();
            }
        }
        segments.join("/")
    }
}

pub(super) fn last_segment(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

/// The resource directly in a group that `id` is, or is inside.
pub(super) fn top_level(id: &str) -> String {
    id.split('/').take(9).collect::<Vec<_>>().join("/")
}

pub(super) fn is_within(key: &str, scope: &str) -> bool {
    key.strip_prefix(scope)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The last namespace, and every second segment after it.
fn type_name(segments: &[&str]) -> String {
    let providers = segments.chunks(2).rposition(|pair| {
        pair.first()
            .is_some_and(|word| word.eq_ignore_ascii_case("providers"))
    });
    match (
        providers.and_then(|pair| segments.get(pair * 2 + 1..)),
        segments,
    ) {
        (Some([namespace, rest @ ..]), _) => [namespace]
            .into_iter()
            .chain(rest.iter().step_by(2))
            .copied()
            .collect::<Vec<_>>()
            .join("/"),
        (_, [_, _, groups] | [_, _, groups, _])
            if groups.eq_ignore_ascii_case("resourceGroups") =>
        {
            GROUP.to_owned()
        }
        _ => String::new(),
    }
}

impl Target {
    pub(super) fn parse(segments: &[&str]) -> Option<Self> {
        if let Some(id) = Id::parse(&segments.join("/")) {
            return Some(Self::Resource(id));
        }
        if let Some(kind) = Kind::named(&type_name(segments)) {
            let own_segments = if kind.name.matches('/').count() > 1 || kind.name == GROUP {
                1
            } else {
                3
            };
            let scope = segments.get(..segments.len().checked_sub(own_segments)?)?;
            return Some(Self::Collection(
                kind,
                format!("/{}", scope.join("/").to_lowercase()),
            ));
        }
        let (owner, word, name) = match segments {
            [owner @ .., word, name] if owner.len() % 2 == 0 => {
                (owner, word, Some((*name).to_owned()))
            }
            [owner @ .., word] => (owner, word, None),
            [] => return None,
        };
        let owner = Id::parse(&owner.join("/"))?;
        match owner
            .kind
            .parts
            .iter()
            .find(|part| part.eq_ignore_ascii_case(word) && ADDRESSABLE_PARTS.contains(part))
        {
            Some(part) => Some(Self::Part(owner, part, name)),
            None => name
                .is_none()
                .then(|| Self::Action(owner, word.to_lowercase())),
        }
    }
}
