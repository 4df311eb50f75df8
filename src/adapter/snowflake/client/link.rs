//! One session: sending a statement once, and following it to its end through busy servers, lost
//! connections and expired tokens.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, header};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::account::Account;
use super::errors::{self, lost};
use super::http::{self, Backoff, Delivery, Envelope, Failure};
use super::result::{self, Answer};
use super::sign_in::sign_in;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::warehouse::Cancel;

const IN_PROGRESS: [&str; 2] = ["333333", "333334"];
const TOKEN_EXPIRED: &str = "390112";
/// The session is unknown, closed or past renewing.
const SESSION_GONE: [&str; 6] = ["390104", "390111", "390112", "390113", "390114", "390115"];
const ABORT_AGAIN_AFTER: Duration = Duration::from_millis(500);
const ABORT_TIMEOUT: Duration = Duration::from_secs(10);

/// The column of a marker query, which is sent under the id of a request whose answer was lost.
/// Snowflake returns that request's result if it has one, and otherwise runs the marker query.
const INQUIRY_COLUMN: &str = "HIGHWATER_REQUEST_UNKNOWN";

#[derive(Default)]
pub struct Statement<'a> {
    pub sql: &'a str,
    /// Running it twice would do no harm.
    pub is_repeatable: bool,
    pub describe_only: bool,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Default)]
struct Tokens {
    /// Lasts an hour.
    session: String,
    /// Renews the session token.
    master: String,
}

impl Tokens {
    fn of(answer: &Envelope, session_key: &str) -> Self {
        let text = |key| answer.text(key).unwrap_or_default().to_owned();
        Self {
            session: text(session_key),
            master: text("masterToken"),
        }
    }
}

/// How far the current statement has come.
#[derive(Clone, Default)]
struct Progress {
    request_id: String,
    query_id: Option<String>,
}

pub struct Link {
    pub account: Arc<Account>,
    pub cancel: Cancel,
    /// The role, warehouse, database and schema that the session started in.
    pub home: Value,
    /// No caller depends on the session's state, so if the server has closed it a new one can take
    /// its place.
    pub is_replaceable: bool,
    pub is_lost: bool,
    time_zone: String,
    tokens: Mutex<Tokens>,
    progress: Mutex<Progress>,
    sequence: u64,
}

fn authorized(request: RequestBuilder, token: &str) -> RequestBuilder {
    request.header(
        header::AUTHORIZATION,
        format!("Snowflake Token=\"{token}\""),
    )
}

fn new_id() -> String {
    Uuid::new_v4().to_string()
}

fn unless_cancelled<T>(
    account: &Account,
    cancel: &Cancel,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    account.runtime.block_on(async {
        tokio::select! {
            outcome = work => outcome,
            () = cancel.cancelled() => Err(Diagnostic::cancelled()),
        }
    })
}

impl Link {
    pub fn open(account: Arc<Account>, cancel: &Cancel) -> Result<Self> {
        let cancel = cancel.clone();
        let mut answer = unless_cancelled(&account, &cancel, sign_in(&account))?;
        Ok(Self {
            account,
            cancel,
            is_replaceable: false,
            is_lost: false,
            time_zone: result::time_zone(&answer).unwrap_or_default(),
            tokens: Mutex::new(Tokens::of(&answer, "token")),
            progress: Mutex::default(),
            sequence: 0,
            home: answer
                .data
                .get_mut("sessionInfo")
                .map(Value::take)
                .unwrap_or_default(),
        })
    }

    /// The id of the latest statement.
    pub fn query_id(&self) -> Option<String> {
        self.progress.lock().query_id.clone()
    }

    pub fn run(&mut self, statement: &Statement) -> Result<Answer> {
        *self.progress.get_mut() = Progress::default();
        if self.is_lost {
            return Err(lost("it was closed earlier"));
        }
        if self.cancel.is_cancelled() {
            return Err(Diagnostic::cancelled());
        }
        if self.tokens.get_mut().session.is_empty() {
            let answer = unless_cancelled(&self.account, &self.cancel, sign_in(&self.account))?;
            self.time_zone = result::time_zone(&answer).unwrap_or_default();
            *self.tokens.get_mut() = Tokens::of(&answer, "token");
        }
        self.sequence += 1;
        let outcome = self
            .account
            .runtime
            .block_on(self.follow_or_abort(statement));
        let may_replace = std::mem::take(&mut self.is_replaceable) && self.query_id().is_none();
        let answer = match outcome {
            Ok(answer) if answer.has_code(&SESSION_GONE) && may_replace => {
                *self.tokens.get_mut() = Tokens::default();
                return self.run(statement);
            }
            Ok(answer) if answer.has_code(&SESSION_GONE) => Err(lost(answer.message())),
            outcome => outcome,
        };
        self.is_lost = answer.is_err();
        let answer = answer?;
        if !answer.success {
            let error = errors::explain(&answer, statement.sql, &self.account);
            return Err(
                if error.kind == Kind::Timeout && self.cancel.is_cancelled() {
                    Diagnostic::cancelled()
                } else {
                    error
                },
            );
        }
        if let Some(zone) = result::time_zone(&answer) {
            self.time_zone = zone;
        }
        // A write has happened by now, so a cancel must not hide its outcome.
        let cancel = if statement.is_repeatable {
            self.cancel.clone()
        } else {
            Cancel::default()
        };
        unless_cancelled(
            &self.account,
            &cancel,
            result::collect(&self.account.client, answer.data, &self.time_zone),
        )
    }

    /// Waits for the statement, and aborts it on a cancel. After an error its outcome is unknown,
    /// so the caller abandons the session.
    async fn follow_or_abort(&self, statement: &Statement<'_>) -> Result<Envelope> {
        let mut following = pin!(self.follow(statement));
        let aborting = async {
            self.cancel.cancelled().await;
            // An abort that arrives before its statement is ignored, so it is repeated.
            let repeatedly = async {
                loop {
                    let body = json!({"sqlText": statement.sql, "requestId": self.progress.lock().request_id});
                    let abort = || {
                        self.account
                            .post("/queries/v1/abort-request")
                            .query(&[("requestId", new_id())])
                            .json(&body)
                    };
                    self.call(abort).await.ok();
                    sleep(ABORT_AGAIN_AFTER).await;
                }
            };
            timeout(ABORT_TIMEOUT, repeatedly).await.ok();
        };
        tokio::select! {
            outcome = &mut following => outcome,
            () = aborting => Err(errors::outcome_unknown("it did not confirm the cancel")),
        }
    }

    async fn follow(&self, statement: &Statement<'_>) -> Result<Envelope> {
        let mut answer =
            self.submit(statement)
                .await
                .map_err(|failure| match failure.delivery {
                    Delivery::Unknown if !statement.is_repeatable => {
                        errors::outcome_unknown(&failure.cause)
                    }
                    _ => lost(&failure.cause),
                })?;
        let mut pause = Duration::ZERO;
        loop {
            if let Some(id) = answer.text("queryId") {
                self.progress.lock().query_id = Some(id.to_owned());
            }
            if !answer.has_code(&IN_PROGRESS) {
                return Ok(answer);
            }
            let by_id = || Some(format!("/queries/{}/result", self.query_id()?));
            let path = answer
                .text("getResultUrl")
                .map(str::to_owned)
                .or_else(by_id);
            let path = path.ok_or_else(|| {
                errors::outcome_unknown("Snowflake did not say where the result will be")
            })?;
            // Snowflake holds the request while the statement runs, so the pause matters only if it
            // stops doing so.
            sleep(pause).await;
            let asked = Instant::now();
            let polled = http::with_retries(async || {
                self.call(|| self.account.request(Method::GET, &path)).await
            })
            .await;
            answer = polled.map_err(|failure| errors::outcome_unknown(&failure.cause))?;
            pause = (pause * 2)
                .clamp(Duration::from_millis(10), Duration::from_secs(1))
                .saturating_sub(asked.elapsed());
        }
    }

    async fn submit(&self, statement: &Statement<'_>) -> Result<Envelope, Failure> {
        let mut backoff = Backoff::new(Backoff::NEW_REQUEST);
        self.progress.lock().request_id = new_id();
        loop {
            let failure = match self.post(statement, backoff.retries).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let delivery = failure.delivery;
            let cause = failure.cause.clone();
            backoff.after(failure).await?;
            if !statement.is_repeatable && delivery != Delivery::NotSent {
                let unknown = || Failure {
                    delivery: Delivery::Unknown,
                    cause: cause.clone(),
                };
                let recorded = self.recorded_answer(backoff.retries).await;
                if let Some(answer) = recorded.map_err(|_| unknown())? {
                    if answer.has_code(&SESSION_GONE) {
                        return Err(unknown());
                    }
                    return Ok(answer);
                }
                // A write is sent again only if it was throttled and Snowflake has no record of it.
                if delivery != Delivery::Throttled {
                    return Err(unknown());
                }
                self.progress.lock().request_id = new_id();
            }
            if self.cancel.is_cancelled() {
                return Ok(errors::as_if_aborted());
            }
        }
    }

    /// Asks Snowflake for its answer to the current request, whose first answer was lost. `None` if
    /// it has no record of the request.
    async fn recorded_answer(&self, retries: u32) -> Result<Option<Envelope>, Failure> {
        let inquiry = Statement {
            sql: &format!("select 1 as {INQUIRY_COLUMN}"),
            ..Default::default()
        };
        let answer = http::with_retries(async || self.post(&inquiry, retries).await).await?;
        let inquiry_ran = answer.data["rowtype"][0]["name"] == INQUIRY_COLUMN;
        Ok((!inquiry_ran).then_some(answer))
    }

    async fn post(&self, statement: &Statement<'_>, retries: u32) -> Result<Envelope, Failure> {
        let mut body = json!({
            "sqlText": statement.sql,
            "asyncExec": false,
            "describeOnly": statement.describe_only,
            "sequenceId": self.sequence,
            "querySubmissionTime": jiff::Timestamp::now().as_millisecond(),
        });
        if let Some(limit) = statement.timeout {
            body["parameters"] = json!({"STATEMENT_TIMEOUT_IN_SECONDS": limit.as_millis().div_ceil(1000).max(1) as u64});
        }
        let mut query = vec![("requestId", self.progress.lock().request_id.clone())];
        if retries > 0 {
            query.extend([
                ("retryCount", retries.to_string()),
                ("retry", "true".into()),
            ]);
        }
        self.call(|| {
            self.account
                .post("/queries/v1/query-request")
                .query(&query)
                .json(&body)
        })
        .await
    }

    /// A request under an expired token is not acted on, so it is repeated under a new one.
    async fn call(&self, request: impl Fn() -> RequestBuilder) -> Result<Envelope, Failure> {
        let tokens = self.tokens.lock().clone();
        let answer = http::exchange(authorized(request(), &tokens.session)).await?;
        if !answer.has_code(&[TOKEN_EXPIRED]) {
            return Ok(answer);
        }
        if self.tokens.lock().session == tokens.session {
            let id = [("requestId", new_id())];
            let body = json!({"oldSessionToken": tokens.session, "requestType": "RENEW"});
            let renewal = || {
                authorized(
                    self.account
                        .post("/session/token-request")
                        .query(&id)
                        .json(&body),
                    &tokens.master,
                )
            };
            let renewed = http::with_retries(async || http::exchange(renewal()).await).await?;
            if renewed.text("sessionToken").is_none() {
                return Ok(answer);
            }
            *self.tokens.lock() = Tokens::of(&renewed, "sessionToken");
        }
        let token = self.tokens.lock().session.clone();
        http::exchange(authorized(request(), &token)).await
    }

    /// Closes the session. The next statement, if one comes, opens another.
    pub fn start_afresh(&mut self) {
        let was_lost = self.is_lost;
        self.close();
        self.is_lost = was_lost;
    }

    /// Ends the session's statements and its transaction, and drops its temporary tables.
    pub fn close(&mut self) {
        self.is_lost = true;
        if !self.tokens.get_mut().session.is_empty() {
            let close = || self.account.post("/session?delete=true").json(&json!({}));
            self.account
                .runtime
                .block_on(async { timeout(Duration::from_secs(2), self.call(close)).await.ok() });
            *self.tokens.get_mut() = Tokens::default();
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}
