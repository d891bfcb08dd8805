use crate::Secret;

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
    /// Spells a token with 22 of the 32 bytes.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        let letter = |byte: &u8| TOKEN_ALPHABET.get(usize::from(*byte) % TOKEN_ALPHABET.len());
        let mut letters = bytes.iter().filter_map(letter).copied().map(char::from);
        let id = letters.by_ref().take(6).collect();
        Self {
            id,
            secret: letters.take(16).collect::<String>().into(),
        }
    }

    /// Both halves, as a node presents them.
    pub fn joined(&self) -> Secret {
        format!("{}.{}", self.id, self.secret.expose()).into()
    }
}
