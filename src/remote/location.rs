//! Where a remote store is. No message from here repeats a URL as given, since it may hold a password.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use bstr::ByteSlice;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use ureq::http::Uri;

use crate::util::Text;

/// A credential, which has no `Display` and no `Debug`.
#[derive(Clone, PartialEq, Serialize)]
pub struct Secret(pub Vec<u8>);

#[derive(Clone, PartialEq, Serialize)]
pub enum Location {
    /// An absolute path.
    Directory(Text),
    Http {
        /// With no credentials, and no slash at its end.
        url: String,
        /// `user:password`.
        login: Option<Secret>,
    },
    S3(Bucket),
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Bucket {
    pub name: String,
    /// Empty, or beginning with a slash. It has no slash at its end.
    pub prefix: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadLocation {
    #[error("expected a directory, or a URL that begins with http://, https:// or s3://")]
    Scheme,
    #[error("the URL is malformed; write any of @ / ? # % or a blank in a password as %XX")]
    Malformed,
    #[error("an HTTP server's URL takes no query; for a token, set COMGR_SANDBOX_REMOTE_TOKEN")]
    Query,
    #[error("expected s3://BUCKET/PREFIX; the keys belong in AWS's variables or files")]
    Bucket,
    #[error(
        "the query of an s3:// URL may have only `region`, and `endpoint` with an http(s):// URL"
    )]
    BucketQuery,
}

/// Whether a user meant this as a URL, even one that lacks a slash.
pub fn is_url(text: &OsStr) -> bool {
    let Some((scheme, rest)) = text.as_encoded_bytes().trim_ascii().split_once_str(":") else {
        return false;
    };
    let is_known =
        ["http", "https", "s3"].iter().any(|it| scheme.eq_ignore_ascii_case(it.as_bytes()));
    let is_word = scheme.iter().all(|it| it.is_ascii_alphanumeric() || b"+-".contains(it));
    is_known || (is_word && rest.starts_with(b"//"))
}

/// Such as `cache:8080/kernels`, or `user:password@cache`, which is hardly meant as a directory.
pub fn lacks_scheme(text: &OsStr) -> bool {
    !is_url(text)
        && text.as_encoded_bytes().split_str("/").next().is_some_and(|it| it.contains(&b':'))
}

impl Location {
    /// A relative directory is taken from the working directory.
    pub fn parse(text: &OsStr) -> Result<Self, BadLocation> {
        if lacks_scheme(text) {
            return Err(BadLocation::Scheme);
        } else if !is_url(text) {
            return Self::directory(Path::new(text));
        }
        let text = text.to_str().ok_or(BadLocation::Malformed)?.trim();
        let (scheme, rest) = text.split_once("://").ok_or(BadLocation::Scheme)?;
        match &*scheme.to_ascii_lowercase() {
            "file" if rest.starts_with('/') => {
                Self::directory(Text::from(&Vec::from_iter(percent_decode_str(rest))[..]).as_path())
            }
            "http" | "https" => split_login(text).map(|(url, login)| Self::Http { url, login }),
            "s3" => Bucket::parse(rest).map(Self::S3),
            _ => Err(BadLocation::Scheme),
        }
    }

    fn directory(path: &Path) -> Result<Self, BadLocation> {
        let absolute = std::path::absolute(path).map_err(|_| BadLocation::Scheme)?;
        Ok(Self::Directory(absolute.components().as_path().into()))
    }
}

fn split_login(text: &str) -> Result<(String, Option<Secret>), BadLocation> {
    let uri: Uri = text.parse().map_err(|_| BadLocation::Malformed)?;
    let (scheme, authority) =
        uri.scheme_str().zip(uri.authority()).ok_or(BadLocation::Malformed)?;
    let authority = authority.as_str();
    let (login, host) =
        authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
    // An unescaped `/`, `?` or `#` in a password would make a part of it the host or the path.
    let has_bad_port =
        host.rsplit(']').next().is_some_and(|it| it.contains(':')) && uri.port().is_none();
    let at_signs = |text: &str| text.matches('@').count();
    if host.is_empty()
        || has_bad_port
        || text.contains('#')
        || at_signs(text) != at_signs(authority)
    {
        return Err(BadLocation::Malformed);
    } else if uri.query().is_some() {
        return Err(BadLocation::Query);
    }
    let login = login.map(|login| {
        let no_password = if login.contains(':') { "" } else { ":" };
        Secret(percent_decode_str(login).chain(no_password.bytes()).collect())
    });
    Ok((format!("{scheme}://{host}{}", uri.path().trim_end_matches('/')), login))
}

/// An HTTP URL with no credentials in it.
pub fn endpoint(text: &str) -> Option<String> {
    let (url, login) = split_login(text).ok()?;
    (login.is_none() && (url.starts_with("http://") || url.starts_with("https://"))).then_some(url)
}

impl Bucket {
    fn parse(text: &str) -> Result<Self, BadLocation> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let (name, prefix) = path.split_at(path.find('/').unwrap_or(path.len()));
        let is_name = |text: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
        };
        if !is_name(name) || path.contains('@') {
            return Err(BadLocation::Bucket);
        }
        let prefix = prefix.trim_end_matches('/').into();
        let mut bucket = Self { name: name.into(), prefix, endpoint: None, region: None };
        for (option, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*option {
                "region" if is_name(&value) => bucket.region = Some(value.into()),
                "endpoint" => {
                    bucket.endpoint = Some(endpoint(&value).ok_or(BadLocation::BucketQuery)?)
                }
                _ => return Err(BadLocation::BucketQuery),
            }
        }
        Ok(bucket)
    }
}

/// Without credentials.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory(path) => path.fmt(f),
            Self::Http { url, .. } => url.fmt(f),
            Self::S3(Bucket { name, prefix, endpoint, region }) => {
                let options = [("endpoint", endpoint), ("region", region)];
                let options = options
                    .iter()
                    .filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
                let query = Vec::from_iter(options).join("&");
                let mark = if query.is_empty() { "" } else { "?" };
                write!(f, "s3://{name}{}{mark}{query}", Text::from(&**prefix))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn shown(text: &str) -> Result<String, BadLocation> {
        Location::parse(text.as_ref()).map(|it| it.to_string())
    }

    #[test]
    fn each_kind_is_shown_in_one_form() {
        for (text, expected) in [
            ("/mnt/team/", Ok("/mnt/team")),
            ("file:///mnt/a%20b", Ok("/mnt/a b")),
            ("HTTP://cache:8080/team/ ", Ok("http://cache:8080/team")),
            ("https://me:p%40ss@[::1]:1", Ok("https://[::1]:1")),
            ("s3://bucket/", Ok("s3://bucket")),
            ("s3://b/x?region=r&endpoint=http://h:9/", Ok("s3://b/x?endpoint=http://h:9&region=r")),
            ("redis://cache", Err(BadLocation::Scheme)),
            ("me:secret@cache/team", Err(BadLocation::Scheme)),
            ("s3:/bucket", Err(BadLocation::Scheme)),
            ("http://cache:99999", Err(BadLocation::Malformed)),
            ("http://cache/?token=1", Err(BadLocation::Query)),
            ("s3://key:secret@bucket", Err(BadLocation::Bucket)),
            ("s3://b?endpoint=host:9000", Err(BadLocation::BucketQuery)),
        ] {
            assert_eq!(shown(text), expected.map(String::from), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_password_is_never_shown(
            scheme in "https?|s3",
            around in prop::array::uniform2("[0-9a/?#@:% ]{0,3}"),
        ) {
            let url = format!("{scheme}://me:{}SECRET{}@host/path", around[0], around[1]);
            let said = shown(&url).unwrap_or_else(|error| error.to_string());
            prop_assert!(!said.contains("SECRET"), "{said}");
        }
    }
}
