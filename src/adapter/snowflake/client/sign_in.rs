//! Opening a session, by each way that a dbt profile can name.

use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};
use uuid::Uuid;

use super::account::Account;
use super::http::{self, Backoff, Delivery, Envelope, Failure};
use super::key::Key;
use super::sso;
use crate::diagnostic::{Diagnostic, Result};
use crate::profile::Credentials;

pub enum Method {
    /// With a push to the second factor, if Snowflake asks for one.
    Password,
    KeyPair(Box<Key>),
    AccessToken,
    RefreshToken,
    ProgrammaticToken,
    Browser,
    Okta(Url),
}

/// Tokens that spare later sessions a prompt. They are kept in memory only.
#[derive(Default)]
pub struct TokenCache {
    identity: Option<String>,
    second_factor: Option<String>,
    /// A wrong password is tried once, as each try counts towards locking the user.
    refusal: Option<Diagnostic>,
}

const WRONG_PASSWORD: &str = "390100";
const SECOND_FACTOR_DUE: [&str; 2] = ["EXT_AUTHN_DUO_ALL", "EXT_AUTHN_DUO_PUSH_N_PASSCODE"];

impl Method {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let needs = |keys: &[&str], method| {
            keys.iter()
                .try_for_each(|key| credentials.required(key).map(drop))
                .map(|()| method)
        };
        if let Some(key) = Key::of(credentials)? {
            return needs(&["user"], Self::KeyPair(Box::new(key)));
        }
        let has = |key| credentials.text(key).is_some_and(|text| !text.is_empty());
        let authenticator = credentials.text("authenticator").unwrap_or_default();
        match authenticator.to_lowercase().as_str() {
            "" | "snowflake" | "username_password_mfa" => needs(&["user", "password"], Self::Password),
            "oauth" if has("oauth_client_id") || has("oauth_client_secret") => {
                needs(&["token", "oauth_client_id", "oauth_client_secret"], Self::RefreshToken)
            }
            "oauth" | "jwt" => needs(&["token"], Self::AccessToken),
            "programmatic_access_token" => needs(&[if has("token") { "token" } else { "password" }], Self::ProgrammaticToken),
            "externalbrowser" => needs(&["user"], Self::Browser),
            "snowflake_jwt" => Err(Diagnostic::project("the target has no `private_key` or `private_key_path`")
                .at(credentials.place_of("authenticator"))),
            _ => match Url::parse(authenticator) {
                Ok(url) if url.has_host() => needs(&["user", "password"], Self::Okta(url)),
                _ => Err(Diagnostic::project(format!("`{authenticator}` is not an authenticator that highwater knows"))
                    .at(credentials.place_of("authenticator"))
                    .hint("use snowflake, username_password_mfa, externalbrowser, oauth, jwt, programmatic_access_token or an Okta URL")),
            },
        }
    }
}

/// The answer to a successful login, which has a token.
pub async fn sign_in(account: &Account) -> Result<Envelope> {
    if !matches!(
        account.method,
        Method::Password | Method::Browser | Method::Okta(_)
    ) {
        return attempt(account, &mut TokenCache::default()).await;
    }
    let mut cache = account.cache.lock().await;
    if let Some(refusal) = &cache.refusal {
        return Err(refusal.clone());
    }
    let had_token = cache.identity.is_some() || cache.second_factor.is_some();
    let mut outcome = attempt(account, &mut cache).await;
    if had_token && outcome.as_ref().is_err_and(|error| error.code.is_some()) {
        outcome = attempt(account, &mut cache).await;
    }
    cache.refusal = outcome
        .as_ref()
        .err()
        .filter(|error| error.has_code(WRONG_PASSWORD))
        .cloned();
    outcome
}

async fn attempt(account: &Account, cache: &mut TokenCache) -> Result<Envelope> {
    let identity = cache.identity.take();
    let second_factor = cache.second_factor.take();
    let token = |authenticator: &str, token: Option<&str>| json!({"AUTHENTICATOR": authenticator, "TOKEN": token});
    let mut parameters = account.session_parameters();
    let proof = match &account.method {
        Method::Password => {
            parameters.insert("CLIENT_REQUEST_MFA_TOKEN".into(), true.into());
            json!({"PASSWORD": account.key("password"), "TOKEN": second_factor})
        }
        Method::KeyPair(key) => token(
            "SNOWFLAKE_JWT",
            Some(&key.token(&account.name, account.key("user").unwrap_or_default())?),
        ),
        Method::AccessToken => token("OAUTH", account.key("token")),
        Method::RefreshToken => token("OAUTH", Some(&access_token(account).await?)),
        Method::ProgrammaticToken => token(
            "PROGRAMMATIC_ACCESS_TOKEN",
            account.key("token").or(account.key("password")),
        ),
        Method::Browser if identity.is_some() => token("ID_TOKEN", identity.as_deref()),
        Method::Browser => {
            parameters.insert("CLIENT_STORE_TEMPORARY_CREDENTIAL".into(), true.into());
            sso::by_browser(account).await?
        }
        Method::Okta(okta) => sso::by_okta(account, okta).await?,
    };
    let mut body = login_body(account, proof);
    body["data"]["SESSION_PARAMETERS"] = parameters.into();
    let answer = log_in(account, body).await?;
    if !answer.success || answer.text("token").is_none() {
        return Err(refusal(account, &answer));
    }
    cache.identity = answer.text("idToken").map(str::to_owned).or(identity);
    cache.second_factor = answer.text("mfaToken").map(str::to_owned).or(second_factor);
    Ok(answer)
}

/// Sends the login request, and then a push to the second factor if Snowflake asks for one.
async fn log_in(account: &Account, mut body: Value) -> Result<Envelope> {
    let place = [
        ("databaseName", "database"),
        ("schemaName", "schema"),
        ("warehouse", "warehouse"),
        ("roleName", "role"),
    ];
    let place: Vec<_> = place
        .into_iter()
        .filter_map(|(name, key)| Some((name, account.key(key)?)))
        .collect();
    let id = [("request_id", Uuid::new_v4().to_string())];
    let login = |body: &Value| {
        account
            .post("/session/v1/login-request")
            .query(&id)
            .query(&place)
            .json(body)
    };

    let mut answer = send_auth_request(account, || login(&body)).await?;
    if answer
        .text("nextAction")
        .is_some_and(|action| SECOND_FACTOR_DUE.contains(&action))
    {
        body["inFlightCtx"] = answer.data["inFlightCtx"].take();
        body["data"]["EXT_AUTHN_DUO_METHOD"] = "push".into();
        answer = send_auth_request(account, || login(&body)).await?;
        if answer.text("nextAction") == Some("EXT_AUTHN_SUCCESS") {
            let mut last = login_body(
                account,
                json!({"SESSION_PARAMETERS": body["data"]["SESSION_PARAMETERS"]}),
            );
            last["inFlightCtx"] = answer.data["inFlightCtx"].take();
            answer = send_auth_request(account, || login(&last)).await?;
        }
    }
    Ok(answer)
}

/// The body of a login request. It names no driver, so that results come as JSON and not as Arrow.
pub fn login_body(account: &Account, mut data: Value) -> Value {
    data["ACCOUNT_NAME"] = account.name.as_str().into();
    data["LOGIN_NAME"] = account.key("user").into();
    data["CLIENT_ENVIRONMENT"] = json!({"APPLICATION": "highwater", "OS": std::env::consts::OS});
    if let Some(fields) = data.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    json!({"data": data})
}

/// Tries again while Snowflake is busy, and `connect_retries` times when it cannot be reached.
pub async fn send_auth_request(
    account: &Account,
    request: impl Fn() -> RequestBuilder,
) -> Result<Envelope> {
    let mut retries: u32 = account.credentials.parsed("connect_retries")?.unwrap_or(1);
    let mut backoff = Backoff::new(Backoff::NEW_REQUEST);
    loop {
        let failure = match http::exchange(request()).await {
            Ok(answer) => return Ok(answer),
            Err(failure) if failure.delivery == Delivery::Throttled => failure,
            Err(failure) => {
                retries = retries
                    .checked_sub(1)
                    .ok_or_else(|| unreachable(account, &failure))?;
                failure
            }
        };
        backoff
            .after(failure)
            .await
            .map_err(|failure| unreachable(account, &failure))?;
    }
}

fn unreachable(account: &Account, failure: &Failure) -> Diagnostic {
    let message = format!(
        "cannot reach Snowflake at {}: {}",
        account.url.authority(),
        failure.cause
    );
    let key = if account.key("host").is_some() {
        "host"
    } else {
        "account"
    };
    account
        .fault(key, message)
        .hint("check the target's `account` (such as `myorg-myaccount`), and any `host` or proxy")
}

async fn access_token(account: &Account) -> Result<String> {
    let form = [
        ("grant_type", "refresh_token"),
        ("refresh_token", account.key("token").unwrap_or_default()),
    ];
    let client = account.key("oauth_client_id").unwrap_or_default();
    let request = account
        .post("/oauth/token-request")
        .basic_auth(client, account.key("oauth_client_secret"))
        .form(&form);
    let answer = async { request.send().await?.json::<Value>().await };
    let answer = answer
        .await
        .map_err(|error| unreachable(account, &error.into()))?;
    answer["access_token"]
        .as_str()
        .map(str::to_owned)
        .ok_or_else(|| {
            let why = answer["error"].as_str().unwrap_or("no reason was given");
            account
                .fault(
                    "token",
                    format!("Snowflake refused the OAuth refresh token: {why}"),
                )
                .hint("get a new `token`, and check `oauth_client_id` and `oauth_client_secret`")
        })
}

pub fn refusal(account: &Account, answer: &Envelope) -> Diagnostic {
    let secrets = ["password", "token"]
        .into_iter()
        .filter_map(|key| account.key(key));
    let why = secrets.fold(answer.message().replace('\n', " "), |why, secret| {
        why.replace(secret, "*****")
    });
    let (key, hint) = match &account.method {
        _ if answer.has_code(&["390186", "390189"]) => (
            "role",
            "check the target's `role`, and that the user has it".into(),
        ),
        _ if answer.has_code(&["390201"]) => (
            "warehouse",
            "check the target's `warehouse` and `database`".into(),
        ),
        Method::KeyPair(key) => {
            let fingerprint = &key.fingerprint;
            (
                "user",
                format!(
                    "check `account`, `user` and this machine's clock, and that `describe user` shows {fingerprint}"
                ),
            )
        }
        Method::Password | Method::Okta(_) => (
            "password",
            "check the target's `account`, `user` and `password`".into(),
        ),
        Method::Browser => (
            "user",
            "sign in to the browser as the target's `user`".into(),
        ),
        _ => ("token", "the target's `token` may have expired".into()),
    };
    let mut refusal = account
        .fault(key, format!("Snowflake refused the sign-in: {why}"))
        .hint(hint);
    refusal.code = answer.code.as_deref().map(Into::into);
    refusal
}
