//! A remote store on an HTTP server, and the HTTP client that S3 uses too.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, Method, Request, Response, StatusCode, request};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::backend::{Backend, Error, read_object};
use super::location::Secret;
use crate::util::Digest;

/// These only end a thread's wait. Callers have given up long before.
const MAX_TIME_TO_CONNECT: Duration = Duration::from_secs(10);
const MAX_TIME: Duration = Duration::from_secs(120);
const MAX_IDLE_CONNECTIONS: usize = 32;

pub struct Http {
    agent: Agent,
    url: String,
    authorization: Option<Secret>,
}

/// Uses the system's certificates, and the usual variables for a proxy.
pub fn agent() -> Agent {
    // It lacks only post-quantum key exchange, and the other provider is a large C library.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        // A redirection would turn a PUT into a GET, which then seems to succeed.
        .max_redirects(0)
        .max_idle_connections(MAX_IDLE_CONNECTIONS)
        .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS)
        .timeout_connect(Some(MAX_TIME_TO_CONNECT))
        .timeout_global(Some(MAX_TIME))
        .user_agent(concat!("comgr-sandbox/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}

pub fn head_of(method: Method, url: String) -> Result<request::Parts, Error> {
    let request = Request::builder().method(method).uri(url).body(());
    Ok(request.map_err(|error| Error::Server(error.to_string()))?.into_parts().0)
}

pub fn send(agent: &Agent, head: request::Parts, body: &[u8]) -> Result<Response<Vec<u8>>, Error> {
    let sent = match body {
        [] if head.method == Method::GET => agent.run(Request::from_parts(head, ())),
        _ => agent.run(Request::from_parts(head, body)),
    };
    let (head, body): (_, Body) = sent
        .map_err(|error| match error {
            ureq::Error::Io(error) => Error::Connection(error.to_string()),
            other => Error::Server(other.to_string()),
        })?
        .into_parts();
    Ok(Response::from_parts(head, read_object(body.into_reader())?))
}

impl Http {
    pub fn new(url: &str, login: Option<&Secret>, token: Option<&Secret>) -> Self {
        let basic = login.map(|it| format!("Basic {}", BASE64_STANDARD.encode(&it.0)).into_bytes());
        let authorization = basic.or(token.map(|it| [b"Bearer ", &it.0[..]].concat()));
        Self { agent: agent(), url: url.into(), authorization: authorization.map(Secret) }
    }

    fn ask(&self, method: Method, name: Digest, body: &[u8]) -> Result<Response<Vec<u8>>, Error> {
        let mut head = head_of(method, format!("{}/{name}", self.url))?;
        if let Some(Secret(value)) = &self.authorization {
            let value = HeaderValue::from_bytes(value)
                .map_err(|_| Error::Server("the token has a control character".into()))?;
            head.headers.insert(AUTHORIZATION, value);
        }
        send(&self.agent, head, body)
    }
}

impl Backend for Http {
    fn get(&self, name: Digest) -> Result<Option<Vec<u8>>, Error> {
        let response = self.ask(Method::GET, name, &[])?;
        match response.status() {
            StatusCode::OK => Ok(Some(response.into_body())),
            StatusCode::NOT_FOUND => Ok(None),
            status => Err(Error::Server(format!("GET was answered with {status}"))),
        }
    }

    fn put(&self, name: Digest, bytes: &[u8]) -> Result<(), Error> {
        match self.ask(Method::PUT, name, bytes)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Error::Server(format!("PUT was answered with {status}"))),
        }
    }
}
