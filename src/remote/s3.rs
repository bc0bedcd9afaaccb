//! A remote store in an S3 bucket. `reqsign` finds the credentials and signs the requests.

use std::fs;
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use bytes::Bytes;
use futures_executor::block_on;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner, SharedConfig};
use reqsign_core::{CommandExecute, CommandOutput, Context, FileRead, HttpSend, OsEnv, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use ureq::Agent;
use ureq::http::{Method, Request, Response, StatusCode};

use super::backend::{Backend, Error};
use super::http::{agent, head_of, send};
use super::location::{self, Bucket};
use crate::util::Digest;

const DEFAULT_REGION: &str = "us-east-1";
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct S3 {
    agent: Agent,
    url: String,
    /// Without credentials, requests are anonymous.
    signer: Option<Signer<Credential>>,
}

impl S3 {
    /// May run a program or ask a server for credentials.
    pub fn new(bucket: &Bucket) -> Result<Self, Error> {
        let agent = agent();
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(Blocking(agent.clone()))
            .with_http_send(Blocking(agent.clone()))
            .with_command_execute(Blocking(agent.clone()))
            .with_crypto(RustCryptoProvider::new());
        // A parser's message might quote a key.
        let profile = block_on(SharedConfig::new().load(&context))
            .map_err(|_| Error::Server("AWS's config or credentials file cannot be read".into()))?;
        let region = bucket.region.as_deref().or(profile.region()).unwrap_or(DEFAULT_REGION);
        let endpoint = (bucket.endpoint.clone())
            .or(context.env_var("AWS_ENDPOINT_URL_S3"))
            .or(profile.endpoint_url().map(String::from))
            .filter(|url| !url.is_empty());
        let name = &bucket.name;
        let root = match endpoint.as_deref().map(location::endpoint) {
            Some(Some(endpoint)) => format!("{endpoint}/{name}"),
            Some(None) => return Err(Error::Server("AWS's endpoint is no http(s):// URL".into())),
            // The certificate covers one level of subdomains.
            None if name.contains('.') => format!("https://s3.{region}.amazonaws.com/{name}"),
            None => format!("https://{name}.s3.{region}.amazonaws.com"),
        };
        let provider = match may_ask_instance_metadata(&context) {
            true => DefaultCredentialProvider::new(),
            false => DefaultCredentialProvider::builder().no_imds().build(),
        };
        let signer = Signer::new(context.clone(), provider, RequestSigner::new("s3", region));
        let signer = block_on(signer.credential_for(None)).is_ok().then_some(signer);
        Ok(Self {
            agent,
            url: format!("{root}{}", utf8_percent_encode(&bucket.prefix, ESCAPED)),
            signer,
        })
    }

    fn ask(&self, method: Method, name: Digest, body: &[u8]) -> Result<Response<Vec<u8>>, Error> {
        let mut head = head_of(method, format!("{}/{name}", self.url))?;
        if let Some(signer) = &self.signer {
            block_on(signer.sign(&mut head, None)).map_err(|_| {
                Error::Server("AWS's credentials are invalid or have expired".into())
            })?;
        }
        send(&self.agent, head, body)
    }

    /// Only the code is taken from the body, which may repeat the access key.
    fn refusal(&self, method: Method, response: &Response<Vec<u8>>) -> String {
        let code = code(response).map(|code| format!(" ({code})")).unwrap_or_default();
        let region = response.headers().get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
        let hint = match region {
            Some(region) if response.status() != StatusCode::FORBIDDEN => {
                format!("; the bucket's region is {region}")
            }
            _ if self.signer.is_none() => "; no AWS credentials were found".into(),
            _ => String::new(),
        };
        format!("{method} was answered with {}{code}{hint}", response.status())
    }
}

fn code(response: &Response<Vec<u8>>) -> Option<&str> {
    let code = response.body().split_once_str("<Code>")?.1.split_once_str("</Code>")?.0;
    code.to_str().ok().filter(|code| code.len() < 64 && code.chars().all(char::is_alphanumeric))
}

/// Off EC2 nothing answers at that address, and the wait would use up the caller's patience.
fn may_ask_instance_metadata(context: &Context) -> bool {
    let names_amazon = |name| {
        fs::read(format!("/sys/class/dmi/id/{name}"))
            .is_ok_and(|it| it.to_ascii_lowercase().contains_str("amazon"))
    };
    context.env_var("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some()
        || ["sys_vendor", "bios_version"].into_iter().any(names_amazon)
}

impl Backend for S3 {
    fn get(&self, name: Digest) -> Result<Option<Vec<u8>>, Error> {
        let response = self.ask(Method::GET, name, &[])?;
        let refusal = || self.refusal(Method::GET, &response);
        match (response.status(), code(&response)) {
            (StatusCode::OK, _) => Ok(Some(response.into_body())),
            (StatusCode::NOT_FOUND, code) if code != Some("NoSuchBucket") => Ok(None),
            (StatusCode::FORBIDDEN, Some("AccessDenied")) if self.signer.is_some() => {
                Err(Error::Object(
                    refusal() + "; without s3:ListBucket, S3 says that of each missing object too",
                ))
            }
            (StatusCode::FORBIDDEN, Some("AccessDenied")) => Err(Error::Object(refusal())),
            _ => Err(Error::Server(refusal())),
        }
    }

    fn put(&self, name: Digest, bytes: &[u8]) -> Result<(), Error> {
        let response = self.ask(Method::PUT, name, bytes)?;
        match response.status().is_success() {
            true => Ok(()),
            false => Err(Error::Server(self.refusal(Method::PUT, &response))),
        }
    }
}

/// The I/O that `reqsign` asks for, done on the calling thread.
#[derive(Debug)]
struct Blocking(Agent);

impl FileRead for Blocking {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(fs::read(path)?)
    }
}

impl HttpSend for Blocking {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let (head, body) = request.into_parts();
        let response = send(&self.0, head, &body).map(|it| it.map(Bytes::from));
        response.map_err(|error| reqsign_core::Error::unexpected(error.to_string()))
    }
}

impl CommandExecute for Blocking {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> reqsign_core::Result<CommandOutput> {
        let output = Command::new(program).args(arguments).stdin(Stdio::null()).output()?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}
