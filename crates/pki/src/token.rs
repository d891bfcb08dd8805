use crate::{Error, Secret};

const TOKEN_ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";

/// A Kubernetes bootstrap token, `ID.SECRET`, with which a node joins.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BootstrapToken {
    /// The public half: six characters.
    pub id: String,
    /// The secret half: sixteen characters.
    pub secret: Secret,
}

impl BootstrapToken {
    /// Draws a new token.
    pub fn generate() -> Result<Self, Error> {
        Ok(Self {
            id: random_word(6)?,
            secret: random_word(16)?.into(),
        })
    }

    /// Both halves, as a node presents them.
    pub fn joined(&self) -> Secret {
        format!("{}.{}", self.id, self.secret.expose()).into()
    }
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::Crypto("draw random bytes"))?;
    Ok(bytes)
}

pub(crate) fn random_hex() -> Result<Secret, Error> {
    Ok(hex::encode(random_bytes::<32>()?).into())
}

fn random_word(length: usize) -> Result<String, Error> {
    let mut word = String::with_capacity(length);
    while word.len() < length {
        // Drawing again when six bits fall outside the alphabet keeps the letters equally likely.
        let [byte] = random_bytes()?;
        word.extend(
            TOKEN_ALPHABET
                .get(usize::from(byte & 0x3f))
                .copied()
                .map(char::from),
        );
    }
    Ok(word)
}
