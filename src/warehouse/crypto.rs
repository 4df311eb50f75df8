//! The cryptography behind every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Returns the provider, and installs it as the process default, which HTTP clients use.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds in a fraction of AWS-LC's time"
    )]
    let provider = rustls::crypto::ring::default_provider();
    provider.clone().install_default().ok();
    Arc::new(provider)
}
