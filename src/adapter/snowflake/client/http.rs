//! One HTTP exchange, what its failure means, and trying again.

use std::time::{Duration, Instant};

use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use crate::warehouse::driver::root_cause;

/// What wraps each of Snowflake's answers.
#[derive(Deserialize)]
pub struct Envelope {
    pub success: bool,
    pub code: Option<String>,
    pub message: Option<String>,
    #[serde(default)]
    pub data: Value,
}

impl Envelope {
    pub fn has_code(&self, codes: &[&str]) -> bool {
        self.code
            .as_deref()
            .is_some_and(|code| codes.contains(&code))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.data[key].as_str().filter(|text| !text.is_empty())
    }

    pub fn message(&self) -> &str {
        self.message
            .as_deref()
            .unwrap_or("no reason was given")
            .trim()
    }
}

/// What is known about whether a failed request reached Snowflake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// No connection was made.
    NotSent,
    /// The service said that it cannot take requests now.
    Throttled,
    /// It may have been acted on.
    Unknown,
    /// It would fail again.
    Rejected,
}

pub struct Failure {
    pub delivery: Delivery,
    pub cause: String,
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let delivery = if error.is_builder() {
            Delivery::Rejected
        } else if error.is_connect() {
            Delivery::NotSent
        } else {
            Delivery::Unknown
        };
        // The URL is left out, since it may hold a signature or a token.
        Self {
            delivery,
            cause: root_cause(&error.without_url()),
        }
    }
}

impl From<StatusCode> for Failure {
    fn from(status: StatusCode) -> Self {
        let delivery = match status.as_u16() {
            429 | 503 => Delivery::Throttled,
            200 | 408 | 500.. => Delivery::Unknown,
            _ => Delivery::Rejected,
        };
        let cause = if status.is_success() {
            "the answer is not Snowflake's".into()
        } else {
            format!("HTTP {status}")
        };
        Self { delivery, cause }
    }
}

pub async fn exchange(request: RequestBuilder) -> Result<Envelope, Failure> {
    let response = request.send().await?;
    let status = response.status();
    let envelope = serde_json::from_slice::<Envelope>(&response.bytes().await?).ok();
    let failure = Failure::from(status);
    envelope
        .filter(|envelope| {
            failure.delivery != Delivery::Throttled
                && (status.is_success() || envelope.code.is_some())
        })
        .ok_or(failure)
}

pub async fn download(request: RequestBuilder) -> Result<String, Failure> {
    let response = request.send().await?;
    if !response.status().is_success() {
        return Err(response.status().into());
    }
    Ok(response.text().await?)
}

/// Exponential backoff, up to a deadline.
pub struct Backoff {
    pause: Duration,
    until: Instant,
    pub retries: u32,
}

impl Backoff {
    /// Snowflake aborts a statement five minutes after it last heard from the client.
    const STATEMENT: Duration = Duration::from_secs(300);
    pub const NEW_REQUEST: Duration = Duration::from_secs(60);

    pub fn new(timeout: Duration) -> Self {
        Self {
            pause: Duration::from_millis(50),
            until: Instant::now() + timeout,
            retries: 0,
        }
    }

    /// Sleeps before the next attempt, or returns the failure if there should be none.
    pub async fn after(&mut self, failure: Failure) -> Result<(), Failure> {
        if failure.delivery == Delivery::Rejected || Instant::now() + self.pause > self.until {
            return Err(failure);
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_secs(8));
        self.retries += 1;
        Ok(())
    }
}

/// Retries an idempotent request.
pub async fn with_retries<T>(
    mut attempt: impl AsyncFnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    // Snowflake's gateways and storage give transient 400, 403 and 405 responses, which its own
    // drivers retry too.
    const RETRIES_OF_A_REJECTION: u32 = 6;
    let mut backoff = None;
    loop {
        let mut failure = match attempt().await {
            Ok(outcome) => return Ok(outcome),
            Err(failure) => failure,
        };
        let backoff = backoff.get_or_insert_with(|| Backoff::new(Backoff::STATEMENT));
        if backoff.retries < RETRIES_OF_A_REJECTION {
            failure.delivery = Delivery::Unknown;
        }
        backoff.after(failure).await?;
    }
}
