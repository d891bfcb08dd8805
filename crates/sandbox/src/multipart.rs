//! `multipart/form-data` with the order and spelling of its headers kept, since Proxmox minds both.

use bytes::Bytes;

use crate::wire::Request;

pub(crate) struct Part {
    pub(crate) head: String,
    pub(crate) content: Bytes,
}

impl Part {
    pub(crate) fn name(&self) -> &str {
        self.attribute("; name=\"").unwrap_or_default()
    }

    pub(crate) fn file_name(&self) -> Option<&str> {
        self.attribute("; filename=\"")
    }

    /// The name and the text, or for a file the file's name.
    pub(crate) fn as_field(&self) -> (String, String) {
        let text = self
            .file_name()
            .map_or_else(|| String::from_utf8_lossy(&self.content), Into::into);
        (self.name().to_owned(), text.into_owned())
    }

    fn attribute(&self, opening: &str) -> Option<&str> {
        Some(self.head.split_once(opening)?.1.split_once('"')?.0)
    }
}

/// The parts of the request's body, as far as they are well formed.
pub(crate) fn parts(request: &Request) -> Vec<Part> {
    let boundary = request
        .header("content-type")
        .and_then(|value| value.split_once("boundary="));
    let Some((_, boundary)) = boundary else {
        return Vec::new();
    };
    let delimiter = format!("\r\n--{}", boundary.trim_matches('"'));
    let mut rest = Bytes::from([b"\r\n", &*request.body].concat());
    take_until(&mut rest, &delimiter);
    std::iter::from_fn(|| {
        let mut content = take_until(&mut rest, &delimiter)?;
        let head = take_until(&mut content, "\r\n\r\n")?;
        Some(Part {
            head: String::from_utf8_lossy(&head).trim_start().to_owned(),
            content,
        })
    })
    .collect()
}

fn take_until(bytes: &mut Bytes, delimiter: &str) -> Option<Bytes> {
    let index = bytes
        .windows(delimiter.len())
        .position(|window| window == delimiter.as_bytes())?;
    Some(bytes.split_to(index + delimiter.len()).slice(..index))
}
