//! An API with one address and one fixed token.

use reqwest::header::{AUTHORIZATION, HeaderValue};

use crate::http::{Http, Method, RequestBuilder, Url};

/// Callers choose only the path below the base, so the token reaches no other origin.
pub(crate) struct Endpoint {
    pub(crate) http: Http,
    base: Url,
    authorization: HeaderValue,
}

impl Endpoint {
    pub(crate) fn new(http: Http, base: Url, authorization: HeaderValue) -> Self {
        Self {
            http,
            base,
            authorization,
        }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/{path}",
            self.base.path().trim_end_matches('/')
        ));
        self.http
            .request(method, url)
            .header(AUTHORIZATION, self.authorization.clone())
    }
}
