//! Key-pair sign-in: reading an RSA key, and signing a token with it.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use pkcs8::der::asn1::{AnyRef, BitStringRef};
use pkcs8::der::{Decode, Encode};
use pkcs8::{
    AlgorithmIdentifierRef, EncryptedPrivateKeyInfoRef, ObjectIdentifier, SubjectPublicKeyInfoRef,
};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::diagnostic::{Diagnostic, Result};
use crate::profile::Credentials;

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const TOKEN_SECONDS: i64 = 60;

pub struct Key {
    pair: RsaKeyPair,
    /// As `describe user` shows it, under `RSA_PUBLIC_KEY_FP`.
    pub fingerprint: String,
}

impl Key {
    /// The target's key, if it has one.
    pub fn of(credentials: &Credentials) -> Result<Option<Self>> {
        let given = |key| credentials.text(key).filter(|text| !text.is_empty());
        let fault = |key, message: &str| Diagnostic::project(message).at(credentials.place_of(key));
        let (key, text) = match (given("private_key"), given("private_key_path")) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return Err(fault(
                    "private_key",
                    "set `private_key` or `private_key_path`, not both",
                ));
            }
            (Some(text), None) => ("private_key", text.to_owned()),
            (None, Some(path)) if path.contains("-----") => {
                return Err(fault("private_key_path", "`private_key_path` holds a key")
                    .hint("call it `private_key`"));
            }
            (None, Some(path)) => {
                let unreadable = |error| {
                    fault(
                        "private_key_path",
                        &format!("cannot read the key {path}: {error}"),
                    )
                };
                (
                    "private_key_path",
                    std::fs::read_to_string(path).map_err(unreadable)?,
                )
            }
        };
        let parsed = Self::parse(&text, given("private_key_passphrase"));
        parsed
            .map(Some)
            .map_err(|why| fault(key, &format!("cannot use the private key: {why}")))
    }

    /// PEM, or the base64 between its first and last line.
    fn parse(text: &str, passphrase: Option<&str>) -> Result<Self, &'static str> {
        if text.contains("Proc-Type:") {
            return Err(
                "it is encrypted in OpenSSL's old format; convert it with `openssl pkcs8 -topk8`",
            );
        }
        let body: String = text
            .split("-----")
            .nth(2)
            .unwrap_or(text)
            .split_whitespace()
            .collect();
        let mut der = STANDARD
            .decode(body)
            .map_err(|_| "it is neither PEM nor base64")?;
        if let Ok(encrypted) = EncryptedPrivateKeyInfoRef::from_der(&der) {
            let passphrase = passphrase
                .ok_or("it is encrypted, and the target has no `private_key_passphrase`")?;
            der = encrypted
                .decrypt(passphrase)
                .map_err(|_| "`private_key_passphrase` does not open it")?
                .as_bytes()
                .to_vec();
        }
        let pair = RsaKeyPair::from_pkcs8(&der).or_else(|_| RsaKeyPair::from_der(&der));
        let pair = pair.map_err(|_| "it is not a private RSA key of 2,048 to 4,096 bits")?;
        let public =
            BitStringRef::from_bytes(pair.public().as_ref()).and_then(|subject_public_key| {
                let algorithm = AlgorithmIdentifierRef {
                    oid: RSA,
                    parameters: Some(AnyRef::NULL),
                };
                SubjectPublicKeyInfoRef {
                    algorithm,
                    subject_public_key,
                }
                .to_der()
            });
        let digest = Sha256::digest(public.map_err(|_| "its public half cannot be encoded")?);
        Ok(Self {
            fingerprint: format!("SHA256:{}", STANDARD.encode(digest)),
            pair,
        })
    }

    /// A JSON web token.
    pub fn token(&self, account: &str, user: &str) -> Result<String> {
        let subject = format!("{account}.{user}").to_uppercase();
        let now = jiff::Timestamp::now().as_second();
        let issuer = format!("{subject}.{}", self.fingerprint);
        let claims = json!({"iss": issuer, "sub": subject, "iat": now, "exp": now + TOKEN_SECONDS});
        let signed = [json!({"alg": "RS256", "typ": "JWT"}), claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; self.pair.public().modulus_len()];
        let outcome = self.pair.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            signed.as_bytes(),
            &mut signature,
        );
        outcome.map_err(|_| Diagnostic::project("cannot sign with the private key"))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}
