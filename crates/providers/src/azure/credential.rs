//! Access tokens for ARM, from a client secret, a federated token, the az CLI or a managed identity.
//!
//! Not `azure_identity` (1.0): it cannot drop a token that ARM has refused, panics on an `expires_in` that
//! is out of range, and picks a managed identity's endpoint by the process's variables, not the `Connection`'s.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use keelwright_model::AzureCredentials;
use secrecy::{ExposeSecret as _, SecretString};
use serde::Deserialize;
use serde_json::Value;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::cloud::{Cloud, parse_url};
use crate::http::{Http, Method, Reply, Url};
use crate::{Connection, Error, ErrorClass, Result};

const RENEW_EARLY: Duration = Duration::from_secs(5 * 60);
const CLI_DEADLINE: Duration = Duration::from_secs(60);
const METADATA_SERVICE: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const SECRET: &str = "AZURE_CLIENT_SECRET";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

/// Where tokens come from.
pub(super) enum Source {
    Application {
        endpoint: Url,
        client: String,
        proof: ClientCredential,
    },
    Cli {
        program: PathBuf,
        subscription: String,
    },
    ManagedIdentity {
        endpoint: Url,
        client: Option<String>,
    },
}

pub(super) enum ClientCredential {
    Secret(SecretString),
    /// Its issuer rotates the token, so the file is read each time.
    TokenFile(PathBuf),
}

impl Source {
    /// The credential that the cluster file names, or else the first that the variables allow.
    /// The metadata service is asked only on request: elsewhere, anyone may answer at its address.
    pub(super) fn choose(
        asked: AzureCredentials,
        subscription: &str,
        cloud: Cloud,
        connection: &Connection,
    ) -> Result<Self> {
        let chosen = match asked {
            AzureCredentials::Auto if connection.variable(SECRET).is_some() => {
                AzureCredentials::ClientSecret
            }
            AzureCredentials::Auto if connection.variable(TOKEN_FILE).is_some() => {
                AzureCredentials::WorkloadIdentity
            }
            asked => asked,
        };
        let proof = match chosen {
            AzureCredentials::ClientSecret => ClientCredential::Secret(
                connection
                    .required(SECRET, "the application's client secret")?
                    .into(),
            ),
            AzureCredentials::WorkloadIdentity => ClientCredential::TokenFile(
                connection
                    .required(TOKEN_FILE, "the path of the federated token")?
                    .into(),
            ),
            AzureCredentials::ManagedIdentity => {
                let client = connection.variable("AZURE_CLIENT_ID").map(str::to_owned);
                return Ok(Self::ManagedIdentity {
                    endpoint: parse_url(METADATA_SERVICE)?,
                    client,
                });
            }
            _ => {
                let program = if cfg!(windows) { "az.cmd" } else { "az" };
                return Ok(Self::Cli {
                    program: program.into(),
                    subscription: subscription.to_owned(),
                });
            }
        };
        let tenant =
            connection.required("AZURE_TENANT_ID", "the id of the application's tenant")?;
        let client = connection
            .required("AZURE_CLIENT_ID", "the application's client id")?
            .to_owned();
        let mut endpoint = parse_url(cloud.authority)?;
        if let Ok(mut path) = endpoint.path_segments_mut() {
            path.clear().extend([tenant, "oauth2", "v2.0", "token"]);
        }
        Ok(Self::Application {
            endpoint,
            client,
            proof,
        })
    }
}

/// Keeps one token, and renews it ahead of its expiry.
pub(super) struct Tokens {
    source: Source,
    audience: &'static str,
    http: Http,
    held: Mutex<CachedToken>,
}

enum CachedToken {
    Nothing,
    Token(Token),
    /// The last request for one failed at this moment.
    Failure(Instant, Error),
}

struct Token {
    secret: SecretString,
    renew_at: SystemTime,
}

/// The sources differ in spelling, and in whether a number is quoted.
#[derive(Deserialize)]
struct Grant {
    #[serde(alias = "accessToken")]
    access_token: String,
    #[serde(default)]
    expires_in: Value,
    #[serde(default)]
    expires_on: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenError {
    error: String,
    error_description: String,
}

impl Tokens {
    /// Asks through `http`, unless the token would then pass the system's proxy in the clear.
    pub(super) fn new(
        source: Source,
        audience: &'static str,
        http: &Http,
        connection: &Connection,
    ) -> Result<Self> {
        let http = match source {
            Source::ManagedIdentity { .. } => Http::link_local(connection)?,
            _ => http.clone(),
        };
        Ok(Self {
            source,
            audience,
            http,
            held: Mutex::new(CachedToken::Nothing),
        })
    }

    /// Callers that wait for one request share its failure too, instead of each repeating it.
    pub(super) async fn current(&self) -> Result<SecretString> {
        let asked = Instant::now();
        let mut held = self.held.lock().await;
        match &*held {
            CachedToken::Token(token) if SystemTime::now() < token.renew_at => {
                return Ok(token.secret.clone());
            }
            CachedToken::Failure(failed, error) if asked < *failed => return Err(error.clone()),
            _ => {}
        }
        let grant = self
            .fetch()
            .await
            .inspect_err(|error| *held = CachedToken::Failure(Instant::now(), error.clone()))?;
        let token = grant.into_token(SystemTime::now());
        let secret = token.secret.clone();
        *held = CachedToken::Token(token);
        Ok(secret)
    }

    /// Drops a token that ARM refused, unless another call has already replaced it.
    pub(super) async fn forget(&self, refused: &SecretString) {
        let mut held = self.held.lock().await;
        if matches!(&*held, CachedToken::Token(token) if token.secret.expose_secret() == refused.expose_secret())
        {
            *held = CachedToken::Nothing;
        }
    }

    async fn fetch(&self) -> Result<Grant> {
        match &self.source {
            Source::Application {
                endpoint,
                client,
                proof,
            } => self.ask_authority(endpoint, client, proof).await,
            Source::Cli {
                program,
                subscription,
            } => self.ask_cli(Command::new(program), subscription).await,
            Source::ManagedIdentity { endpoint, client } => {
                let query = [
                    ("api-version", Some("2018-02-01")),
                    ("resource", Some(self.audience)),
                    ("client_id", client.as_deref()),
                ];
                let build = || {
                    self.http
                        .request(Method::GET, endpoint.clone())
                        .header("metadata", "true")
                        .query(&query)
                };
                // The service answers 404 and 410 while it is being updated.
                self.http
                    .call(build, |reply| {
                        granted(&reply, matches!(reply.status.as_u16(), 404 | 410))
                    })
                    .await
            }
        }
    }

    async fn ask_authority(
        &self,
        endpoint: &Url,
        client: &str,
        proof: &ClientCredential,
    ) -> Result<Grant> {
        let scope = format!("{}/.default", self.audience);
        let assertion;
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", client),
            ("scope", &scope),
        ];
        match proof {
            ClientCredential::Secret(secret) => {
                form.push(("client_secret", secret.expose_secret()))
            }
            ClientCredential::TokenFile(path) => {
                let unreadable = |error| {
                    Error::permanent(format!(
                        "cannot read {TOKEN_FILE} at {}: {error}",
                        path.display()
                    ))
                };
                assertion = tokio::fs::read_to_string(path).await.map_err(unreadable)?;
                form.extend([
                    ("client_assertion_type", ASSERTION_TYPE),
                    ("client_assertion", assertion.trim()),
                ]);
            }
        }
        let build = || {
            self.http
                .request(Method::POST, endpoint.clone())
                .form(&form)
        };
        self.http
            .call_idempotent(build, |reply| granted(&reply, false))
            .await
    }

    async fn ask_cli(&self, mut az: Command, subscription: &str) -> Result<Grant> {
        let failed = |cause: &str| {
            Error::permanent(format!("the az CLI gave no token: {}", cause.trim())).with_fix(
                format!("run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and {SECRET}"),
            )
        };
        az.args([
            "account",
            "get-access-token",
            "--output",
            "json",
            "--resource",
            self.audience,
            "--subscription",
            subscription,
        ]);
        let output = tokio::time::timeout(CLI_DEADLINE, az.kill_on_drop(true).output()).await;
        let output = output
            .map_err(|_| failed("it did not answer"))?
            .map_err(|error| failed(&error.to_string()))?;
        if !output.status.success() {
            return Err(failed(&String::from_utf8_lossy(&output.stderr)));
        }
        serde_json::from_slice(&output.stdout).map_err(|_| failed("its output cannot be read"))
    }
}

fn granted(reply: &Reply, passing: bool) -> Result<Grant> {
    if reply.status.is_success() {
        return reply
            .json()
            .map_err(|_| Error::uncertain("the reply with Azure's token cannot be read"));
    }
    let denial: TokenError = reply.json().unwrap_or_default();
    let cause = denial
        .error_description
        .lines()
        .next()
        .unwrap_or(reply.status.as_str());
    let class = match reply.class() {
        _ if passing => ErrorClass::Uncertain,
        // Nobody may take this for the absence of the resource that the token was wanted for.
        ErrorClass::NotFound => ErrorClass::Permanent,
        class => class,
    };
    let error = Error::new(class, format!("Azure gave no token: {cause}"))
        .with_fix("check the AZURE_* variables, and provider.azure.environment");
    Err(if denial.error.is_empty() {
        error
    } else {
        error.with_code(denial.error)
    })
}

impl Grant {
    fn into_token(self, now: SystemTime) -> Token {
        let seconds = |value: &Value| {
            value
                .as_u64()
                .or_else(|| value.as_str()?.parse().ok())
                .map(Duration::from_secs)
        };
        let until = |expiry| {
            SystemTime::UNIX_EPOCH
                .checked_add(expiry)?
                .duration_since(now)
                .ok()
        };
        let life = seconds(&self.expires_in)
            .or_else(|| until(seconds(&self.expires_on)?))
            .unwrap_or(RENEW_EARLY);
        let renew_at = now
            .checked_add(life.saturating_sub(RENEW_EARLY).max(life / 2))
            .unwrap_or(now);
        Token {
            secret: self.access_token.into(),
            renew_at,
        }
    }
}
