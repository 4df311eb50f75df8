//! libpq's `sslmode`s and certificate files, on rustls.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use strum::{EnumString, VariantNames};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::TbsCertificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::settings::{Environment, lookup};
use crate::diagnostic::{Diagnostic, Result};
use crate::profile::Credentials;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    pub mode: Mode,
    pub connector: MakeRustlsConnect,
}

impl Tls {
    pub fn new(credentials: &Credentials, environment: Environment) -> Result<Self> {
        let fault =
            |key, message: String| Diagnostic::project(message).at(credentials.place_of(key));
        let given = |key, variable| lookup(credentials, key, environment, variable);
        let uses_system_roots =
            given("sslrootcert", "PGSSLROOTCERT").is_some_and(|path| path == "system");
        let mode = ssl_mode(given("sslmode", "PGSSLMODE"), uses_system_roots)
            .map_err(|error| error.at(credentials.place_of("sslmode")))?;
        // A file that is named must be readable; one in the usual place may be absent.
        let file = |key, variable, usual| {
            if mode == Mode::Disable {
                return None;
            }
            let usual = || {
                Some(
                    PathBuf::from(environment("HOME")?)
                        .join(".postgresql")
                        .join(usual),
                )
            };
            given(key, variable)
                .map(PathBuf::from)
                .or_else(|| usual().filter(|path| path.exists()))
        };

        let roots = match file("sslrootcert", "PGSSLROOTCERT", "root.crt") {
            _ if uses_system_roots => Some(rustls_native_certs::load_native_certs().certs),
            Some(path) if mode >= Mode::VerifyCa || path.exists() => {
                Some(certificates(&path).map_err(|message| fault("sslrootcert", message))?)
            }
            None if mode >= Mode::VerifyCa => {
                return Err(fault(
                    "sslmode",
                    "there is no root certificate to verify the server with".into(),
                )
                .hint("set `sslrootcert` to its file, or to `system` for a public authority"));
            }
            _ => None,
        };
        let provider = crate::warehouse::crypto::provider();
        let verifier = Verifier {
            roots,
            checks_name: mode == Mode::VerifyFull,
            provider: provider.clone(),
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| fault("sslmode", error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));

        let mut config = match file("sslcert", "PGSSLCERT", "postgresql.crt") {
            Some(path) => {
                let chain = certificates(&path).map_err(|message| fault("sslcert", message))?;
                let key_path = file("sslkey", "PGSSLKEY", "postgresql.key").ok_or_else(|| {
                    fault("sslcert", "the client certificate has no key".into())
                        .hint("set `sslkey`")
                })?;
                let key = private_key(&key_path)
                    .and_then(|key| {
                        provider
                            .key_provider
                            .load_private_key(key)
                            .map_err(|error| error.to_string())
                    })
                    .map_err(|why| {
                        fault(
                            "sslkey",
                            format!("cannot use the key {}: {why}", key_path.display()),
                        )
                    })?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                    CertifiedKey::new(chain, key),
                )))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self {
            mode,
            connector: MakeRustlsConnect::new(config),
        })
    }
}

fn ssl_mode(name: Option<String>, uses_system_roots: bool) -> Result<Mode> {
    let mode = match name {
        Some(name) => name.parse().map_err(|_| {
            Diagnostic::project(format!("`{name}` is not a valid `sslmode`"))
                .hint(format!("use one of {}", Mode::VARIANTS.join(", ")))
        })?,
        None if uses_system_roots => Mode::VerifyFull,
        None => Mode::Prefer,
    };
    if uses_system_roots && mode != Mode::VerifyFull {
        return Err(Diagnostic::project(
            "`sslrootcert: system` needs `sslmode: verify-full`",
        ));
    }
    Ok(mode)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(format!("{} holds no PEM certificate", path.display()))
        }
        found => found.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let metadata = path.metadata().map_err(|error| error.to_string())?;
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        return Err("others can read it; run `chmod 600` on it".into());
    }
    PrivateKeyDer::from_pem_file(path)
        .map_err(|_| "it is not an unencrypted PEM private key".into())
}

#[derive(Debug)]
struct Verifier {
    /// With none, the connection is encrypted but the server is not identified.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

fn fields(certificate: &CertificateDer) -> Result<TbsCertificate, CertificateError> {
    let parsed =
        x509_cert::Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

/// libpq falls back on the common name when a certificate lists no alternative name of the host's
/// kind.
fn common_name_matches(certificate: &TbsCertificate, host: &ServerName) -> bool {
    let Ok(alternatives) = certificate.get::<SubjectAltName>() else {
        return false;
    };
    let has_alternative =
        alternatives
            .iter()
            .flat_map(|(_, names)| &names.0)
            .any(|name| match host {
                ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
                _ => matches!(name, GeneralName::DnsName(_)),
            });
    if has_alternative {
        return false;
    }
    let mut attributes = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    common_name
        .map(|name| name.value.value())
        .is_some_and(|name| match name.strip_prefix(b"*.") {
            Some(domain) => host
                .to_str()
                .split_once('.')
                .is_some_and(|(_, own)| own.as_bytes().eq_ignore_ascii_case(domain)),
            None => host.to_str().as_bytes().eq_ignore_ascii_case(name),
        })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        if roots.contains(certificate) {
            // A self-signed certificate is its own root, which rustls does not accept of a server.
            let validity = fields(certificate)?.validity;
            let [from, to] = [validity.not_before, validity.not_after]
                .map(|time| time.to_unix_duration().as_secs());
            if !(from..=to).contains(&now.as_secs()) {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let algorithms = self.provider.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &store,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name
            && !fields(certificate).is_ok_and(|fields| common_name_matches(&fields, host))
        {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    /// Extracts the public key here, since rustls cannot parse the X.509 version 1 certificates
    /// that OpenSSL often makes.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = fields(certificate)?
            .subject_public_key_info
            .to_der()
            .map_err(|_| CertificateError::BadEncoding)?;
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}
