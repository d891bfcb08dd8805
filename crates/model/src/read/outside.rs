//! Reads the block of a provider that is not built in, with its mistakes located like any other.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{EnumAccess, Error, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Source;
use super::mistake::Recoveries;
use crate::{Outside, OutsideSettings, Problem, Provider};

/// The provider, and the mistakes in its block. Even a block that cannot be read gives a provider,
/// against whose record the rest of the file is checked.
pub(super) fn provider<S: OutsideSettings>(source: &Source) -> (Provider, Vec<Problem>) {
    let (file, found, _) = source.read::<File<S>>(Recoveries::default());
    let mut mistakes: Vec<Problem> = Vec::new();
    for problem in found.into_iter().skip(source.syntax.len()) {
        // Leaving out a required key that is at fault makes it missing, and then all above it.
        if !(mistakes.iter()).any(|earlier| earlier.path.starts_with(&problem.path)) {
            mistakes.push(problem);
        }
    }
    let provider = match file {
        Some(file) => Provider::outside(&file.provider.0),
        None => Provider::Outside(Outside {
            platform: S::PLATFORM,
            location: String::new(),
            settings: serde_json::Value::Null,
            problems: Vec::new(),
        }),
    };
    (provider, mistakes)
}

#[derive(Deserialize)]
#[serde(bound = "S: OutsideSettings")]
struct File<S> {
    provider: Block<S>,
}

/// An enum whose one variant has the platform's name.
struct Block<S>(S);

impl<'de, S: OutsideSettings> Deserialize<'de> for Block<S> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_enum("Provider", names::<S>(), BlockVisitor(PhantomData))
    }
}

fn names<S: OutsideSettings>() -> &'static [&'static str] {
    std::slice::from_ref(&S::PLATFORM.name)
}

struct BlockVisitor<S>(PhantomData<S>);

impl<'de, S: OutsideSettings> Visitor<'de> for BlockVisitor<S> {
    type Value = Block<S>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a provider")
    }

    fn visit_enum<A: EnumAccess<'de>>(self, choice: A) -> Result<Block<S>, A::Error> {
        let (Name::<S>(_), settings) = choice.variant()?;
        settings.newtype_variant().map(Block)
    }
}

/// Fails while the key is read, so that the mistake lies at the key.
struct Name<S>(PhantomData<S>);

impl<'de, S: OutsideSettings> Deserialize<'de> for Name<S> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match String::deserialize(input)? {
            name if name == S::PLATFORM.name => Ok(Self(PhantomData)),
            name => Err(D::Error::unknown_variant(&name, names::<S>())),
        }
    }
}
