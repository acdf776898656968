//! `sslmode` and `sslrootcert`, as libpq reads them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use runcell_sdk::{Failure, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use serde::Deserialize;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Each option, with the variable that stands in for it.
pub const OPTIONS: [(&str, &str); 4] = [
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

#[derive(Deserialize)]
pub struct Options {
    sslmode: Option<Mode>,
    sslrootcert: Option<PathBuf>,
    sslcert: Option<PathBuf>,
    sslkey: Option<PathBuf>,
}

fn unusable(option: &str, path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::invalid_config(format!(
        "The database's {option}, {}, cannot be used: {cause}.",
        path.display()
    ))
}

fn read_certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match all.map_err(|error| unusable(option, path, error))? {
        none if none.is_empty() => Err(unusable(option, path, "it holds no PEM certificate")),
        all => Ok(all),
    }
}

impl Options {
    fn trusts_system(&self) -> bool {
        self.sslrootcert.as_deref() == Some(Path::new("system"))
    }

    pub fn mode(&self) -> Mode {
        match self.sslmode {
            None if self.trusts_system() => Mode::VerifyFull,
            mode => mode.unwrap_or_default(),
        }
    }

    /// Whom the server's certificate must come from. Where psql would stop for want of a file,
    /// this takes the system's roots.
    fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        let usual = dirs::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let file = self
            .sslrootcert
            .clone()
            .or(usual.filter(|usual| usual.exists()));
        match file.filter(|_| !self.trusts_system()) {
            Some(file) => read_certificates("sslrootcert", &file).map(Some),
            None if self.trusts_system() || self.mode() >= Mode::VerifyCa => {
                Ok(Some(rustls_native_certs::load_native_certs().certs))
            }
            None => Ok(None),
        }
    }

    pub fn client(&self) -> Result<ClientConfig> {
        runcell_sdk::http::install_crypto();
        let provider = crypto::CryptoProvider::get_default().cloned();
        let provider = provider.ok_or_else(|| Failure::internal("TLS is not set up"))?;
        let verifier = Verifier {
            roots: self.roots()?,
            checks_name: self.mode() == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Failure::internal)?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some(certificate) = &self.sslcert else {
            return Ok(builder.with_no_client_auth());
        };
        let path = self.sslkey.as_ref().unwrap_or(certificate);
        let key =
            PrivateKeyDer::from_pem_file(path).map_err(|error| unusable("sslkey", path, error))?;
        let chain = read_certificates("sslcert", certificate)?;
        builder
            .with_client_auth_cert(chain, key)
            .map_err(|error| unusable("sslkey", path, error))
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without them, the connection is encrypted to whoever answers.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// rustls reads only version 3, and PostgreSQL's manual has one make version 1.
fn decode(certificate: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

/// libpq takes the common name of a certificate that has no others.
fn has_only_common_name(certificate: &Certificate, name: &ServerName<'_>) -> bool {
    let fields = &certificate.tbs_certificate;
    let others = fields.get::<x509_cert::ext::pkix::SubjectAltName>();
    let wanted = format!("CN={}", name.to_str());
    let mut subject = fields.subject.0.iter();
    matches!(others, Ok(None)) && subject.any(|part| part.to_string().eq_ignore_ascii_case(&wanted))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let decoded = decode(own)?;
        if !roots.iter().any(|root| root == own) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let parsed = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &store,
                chain,
                now,
                self.algorithms.all,
            )?;
        } else if decoded
            .tbs_certificate
            .validity
            .not_after
            .to_unix_duration()
            .as_secs()
            < now.as_secs()
        {
            return Err(CertificateError::Expired.into());
        }
        if self.checks_name && !has_only_common_name(&decoded, name) {
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = decode(own)?
            .tbs_certificate
            .subject_public_key_info
            .to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
