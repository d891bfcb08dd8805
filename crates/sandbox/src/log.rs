//! The record of every API request, one JSON object a line.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Service;
use crate::wire::Request;

/// Fields whose content is replaced by as many `A`s, which keeps them valid for their contract.
const REDACTED: [&str; 9] = [
    "user_data",
    "customData",
    "userData",
    "adminPassword",
    "cipassword",
    "password",
    "client_secret",
    "client_assertion",
    "sig",
];

/// A request that reached one of the services, without credentials or the content of user data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LoggedRequest {
    /// Which service was asked.
    pub service: Service,
    /// The `Host` header.
    pub host: String,
    /// The method, in capitals.
    pub method: String,
    /// The path as it was sent.
    pub path: String,
    /// The decoded query.
    pub query: Vec<(String, String)>,
    /// The body's media type.
    pub content_type: String,
    /// A JSON body, or a form's fields with repeated ones as lists; null for any other.
    pub body: Value,
    /// Whether it asked for a change, and so counts towards a [`Cut`](crate::Cut).
    pub write: bool,
    /// The status of the reply, unless that was lost.
    pub status: Option<u16>,
}

impl LoggedRequest {
    pub(crate) fn new(
        service: Service,
        request: &Request,
        write: bool,
        status: Option<u16>,
    ) -> Self {
        let mut body = match request.content_type() {
            // A blob is a file, whatever its type, and may hold a cluster's keys.
            _ if request.host().contains(".blob.") => Value::Null,
            "application/x-www-form-urlencoded" => {
                form(url::form_urlencoded::parse(&request.body).into_owned())
            }
            "multipart/form-data" => form(
                crate::multipart::parts(request)
                    .iter()
                    .map(|part| part.as_field()),
            ),
            "application/json" => serde_json::from_slice(&request.body).unwrap_or_default(),
            _ => Value::Null,
        };
        redact(&mut body);
        let mut query = request.query.clone();
        for (key, text) in &mut query {
            redact_field(key, text);
        }
        Self {
            service,
            host: request.host().to_owned(),
            method: request.method.to_string(),
            path: request.path.clone(),
            query,
            content_type: request.content_type().to_owned(),
            body,
            write,
            status,
        }
    }

    pub(crate) fn append_to(&self, path: &Path) -> io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)?
            .write_all(&line)
    }

    /// Reads the log, passing over a line that a killed process left unfinished.
    pub(crate) fn read_all(path: &Path) -> io::Result<Vec<Self>> {
        match std::fs::read(path) {
            Ok(bytes) => {
                let lines = bytes.split(|byte| *byte == b'\n');
                Ok(lines
                    .filter_map(|line| serde_json::from_slice(line).ok())
                    .collect())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

fn form(fields: impl Iterator<Item = (String, String)>) -> Value {
    let mut object = Map::new();
    for (key, text) in fields {
        match object.entry(key).or_insert(Value::Null) {
            slot @ Value::Null => *slot = text.into(),
            Value::Array(values) => values.push(text.into()),
            slot => *slot = Value::Array(vec![slot.take(), text.into()]),
        }
    }
    object.into()
}

fn redact(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::String(text) => redact_field(key, text),
                    _ => redact(field),
                }
            }
        }
        _ => {}
    }
}

fn redact_field(key: &str, text: &mut String) {
    if REDACTED.contains(&key) {
        *text = "A".repeat(text.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_is_logged_without_its_content_or_signature() {
        let file = serde_json::json!({"key": "hunter2"});
        let request = Request::json("PUT", "a.blob.core.windows.net", "/c/b?sig=hunter2", &file);
        let logged = LoggedRequest::new(Service::Azure, &request.unwrap(), true, None);
        assert!(!serde_json::to_string(&logged).unwrap().contains("hunter2"));
    }
}
