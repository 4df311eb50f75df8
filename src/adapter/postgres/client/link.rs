//! One open connection: pipelined requests, their answers, and cancelling them.

use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryFutureExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::catalog::kind_of_type;
use super::connect::{self, Route, SignedIn};
use super::errors;
use super::settings::Settings;
use super::tap::{FieldType, Metadata, Transaction};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::warehouse::limit::ResultSize;
use crate::warehouse::{Cancel, Field, Reply, ValueKind, driver};

/// Older servers lack `hash_record` and `client_connection_check_interval`.
const MIN_SERVER_VERSION: u32 = 14;

/// A cancel request that arrives between two statements is ignored, so it is repeated.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// After this long without an answer to cancel requests, the connection is dropped.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Request {
    /// Any number of statements, with their rows as text.
    Script(String),
    /// The server rejects it unless it is one statement. Its rows are dropped.
    Single(String),
}

impl Request {
    fn sql(&self) -> &str {
        let (Self::Script(sql) | Self::Single(sql)) = self;
        sql
    }
}

#[derive(Default)]
pub struct Answer {
    pub replies: Vec<Reply>,
    /// The field types of the last statement that returned rows.
    pub types: Vec<FieldType>,
}

pub struct Link {
    pub cancel: Cancel,
    pub transaction: Transaction,
    /// Scripts queued by `send_ahead`, which are sent before the next requests.
    pub ahead: Vec<String>,
    pub server_version: u32,
    pub prints_iso_dates: bool,
    pub settings: Arc<Settings>,
    route: Route,
    cancel_key: Vec<u8>,
    answers: UnboundedReceiver<Metadata>,
    /// `None` once the connection is lost or abandoned.
    open: Option<(Client, Runtime)>,
}

impl Link {
    pub fn open(settings: Arc<Settings>, cancel: &Cancel) -> Result<Self> {
        let cancel = cancel.clone();
        // A current-thread runtime: the calling thread does the I/O while it waits.
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(driver::cannot_connect)?;
        let outcome = runtime.block_on(async {
            tokio::select! {
                outcome = connect::sign_in(&settings) => outcome,
                () = cancel.cancelled() => Err(Diagnostic::cancelled()),
            }
        });
        let SignedIn {
            client,
            connection,
            mut answers,
            route,
        } = match outcome {
            Ok(signed_in) => signed_in,
            Err(error) => {
                // A name lookup may still be hanging.
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let version = connection.parameter("server_version").unwrap_or_default();
        let major = version
            .split(|character: char| !character.is_ascii_digit())
            .next();
        let server_version = major
            .and_then(|major| major.parse().ok())
            .unwrap_or_default();
        if server_version < MIN_SERVER_VERSION {
            let refusal = Diagnostic::new(
                Kind::Connection,
                format!("the server is Postgres {version}"),
            )
            .hint(format!(
                "highwater needs Postgres {MIN_SERVER_VERSION} or later"
            ));
            runtime.shutdown_background();
            return Err(refusal);
        }
        let prints_iso_dates = connection
            .parameter("DateStyle")
            .is_some_and(|style| style.starts_with("ISO"));
        runtime.spawn(connection);
        Ok(Self {
            cancel,
            transaction: Transaction::None,
            ahead: Vec::new(),
            server_version,
            prints_iso_dates,
            settings,
            route,
            cancel_key: answers.try_recv().unwrap_or_default().cancel_key,
            answers,
            open: Some((client, runtime)),
        })
    }

    /// Whether the connection is still open. It first reads what the server sent while idle, such
    /// as a notice of termination.
    pub fn is_alive(&self) -> bool {
        self.open.as_ref().is_some_and(|(client, runtime)| {
            runtime.block_on(async {
                for _ in 0..3 {
                    tokio::task::yield_now().await;
                }
            });
            !client.is_closed()
        })
    }

    pub fn send_one(&mut self, script: impl Into<String>) -> Result<Answer> {
        let [answer] = self.send_each([Request::Script(script.into())])?;
        answer
    }

    pub fn send_each<const N: usize>(
        &mut self,
        requests: [Request; N],
    ) -> Result<[Result<Answer>; N]> {
        let mut answers = self.send(requests.into())?.into_iter();
        Ok(std::array::from_fn(|_| {
            answers
                .next()
                .unwrap_or_else(|| Err(errors::lost("an answer is missing")))
        }))
    }

    /// Pipelines the requests in one round trip. Each has its own result, since the server
    /// continues after one fails. The outer error means that a queued script failed, or that the
    /// connection is lost.
    pub fn send(&mut self, mut requests: Vec<Request>) -> Result<Vec<Result<Answer>>> {
        if requests.iter().any(|request| request.sql().contains('\0')) {
            return Err(Diagnostic::new(
                Kind::Database,
                "the SQL holds a NUL character, which Postgres cannot take",
            ));
        }
        if self.ahead.is_empty() {
            return self.send_as_given(&requests);
        }
        // The queued scripts get a request of their own, since a syntax error anywhere in a request
        // stops all of it from running.
        requests.insert(0, Request::Script(take(&mut self.ahead).join(";\n")));
        let mut answers = self.send_as_given(&requests)?;
        answers.remove(0).map(|_| answers)
    }

    fn send_as_given(&mut self, requests: &[Request]) -> Result<Vec<Result<Answer>>> {
        let (client, runtime) = self
            .open
            .take()
            .ok_or_else(|| errors::lost("it was closed earlier"))?;
        let outcome = runtime.block_on(self.exchange_or_cancel(&client, requests));
        match outcome {
            Ok(_) => self.open = Some((client, runtime)),
            Err(_) => self.transaction = Transaction::None,
        }
        outcome
    }

    async fn exchange_or_cancel(
        &mut self,
        client: &Client,
        requests: &[Request],
    ) -> Result<Vec<Result<Answer>>> {
        let mut exchange = pin!(exchange(
            client,
            requests,
            &mut self.answers,
            &mut self.transaction
        ));
        tokio::select! {
            outcome = &mut exchange => return outcome,
            () = self.cancel.cancelled() => {}
        }
        let cancelling = async {
            loop {
                self.route.cancel(&self.settings, &self.cancel_key).await;
                if let Ok(outcome) = timeout(CANCEL_AGAIN_AFTER, &mut exchange).await {
                    return outcome;
                }
            }
        };
        let unanswered = || {
            Diagnostic::cancelled().note("the server did not answer, so the connection was closed")
        };
        let answers = timeout(CANCEL_TIMEOUT, cancelling)
            .await
            .map_err(|_| unanswered())??;
        let plainly = |error: Diagnostic| {
            if error.kind == Kind::Timeout {
                Diagnostic::cancelled()
            } else {
                error
            }
        };
        Ok(answers
            .into_iter()
            .map(|answer| answer.map_err(plainly))
            .collect())
    }
}

impl Drop for Link {
    /// Sends the Terminate message, so that the server does not log a broken connection.
    fn drop(&mut self) {
        if let Some((client, runtime)) = self.open.take() {
            drop(client);
            runtime.block_on(tokio::task::yield_now());
        }
    }
}

async fn exchange(
    client: &Client,
    requests: &[Request],
    metadata: &mut UnboundedReceiver<Metadata>,
    transaction: &mut Transaction,
) -> Result<Vec<Result<Answer>>> {
    let outcomes = try_join_all(requests.iter().map(async |request| {
        let outcome = match request {
            Request::Script(sql) => run_script(client, sql).await?,
            Request::Single(sql) => client.execute_typed(sql, &[]).await.map(|_| Vec::new()),
        };
        Ok::<_, Diagnostic>(outcome.map_err(|error| errors::explain(&error, request.sql())))
    }));
    let mut answers = Vec::new();
    for outcome in outcomes.await? {
        let outcome = match outcome {
            Err(error) if error.kind == Kind::Connection => return Err(error),
            outcome => outcome,
        };
        let metadata = metadata
            .recv()
            .await
            .ok_or_else(|| errors::lost("the server hung up"))?;
        *transaction = metadata.transaction;
        answers.push(outcome.map(|replies| answer(replies, metadata.types)));
    }
    Ok(answers)
}

/// A reply whose field kinds are not yet set, and whether a RowDescription came with it.
type Untyped = (Reply, bool);

/// The outer error means that the result is over the size limit. The connection is then closed,
/// which is the fastest way to stop the remaining rows.
async fn run_script(
    client: &Client,
    sql: &str,
) -> Result<Result<Vec<Untyped>, tokio_postgres::Error>> {
    let mut replies = Vec::new();
    let mut reply = Reply::default();
    let mut is_described = false;
    let mut size = ResultSize::default();
    let mut messages = pin!(client.simple_query_raw(sql).try_flatten_stream());
    while let Some(message) = messages.next().await {
        match message {
            Ok(SimpleQueryMessage::RowDescription(columns)) => {
                let field = |name: &str| Field {
                    name: name.into(),
                    kind: ValueKind::Other,
                };
                reply.fields = columns.iter().map(|column| field(column.name())).collect();
                is_described = true;
            }
            Ok(SimpleQueryMessage::Row(row)) => {
                let row: Vec<_> = (0..row.len())
                    .map(|at| Some(row.try_get(at).ok()??.to_owned()))
                    .collect();
                size.add_row(&row)?;
                reply.rows.push(row);
            }
            Ok(SimpleQueryMessage::CommandComplete(affected)) => {
                replies.push((
                    Reply {
                        affected,
                        ..take(&mut reply)
                    },
                    take(&mut is_described),
                ));
            }
            Ok(_) => {}
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(replies))
}

fn answer(replies: Vec<Untyped>, types: Vec<Vec<FieldType>>) -> Answer {
    let mut answer = Answer::default();
    let mut types = types.into_iter();
    for (mut reply, is_described) in replies {
        if is_described {
            answer.types = types.next().unwrap_or_default();
        }
        for (field, its_type) in reply.fields.iter_mut().zip(&answer.types) {
            field.kind = kind_of_type(its_type.oid);
        }
        answer.replies.push(reply);
    }
    answer
}
