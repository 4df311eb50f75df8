//! Single sign-on, in a browser or straight with Okta. Each gives the fields that prove the user's
//! identity at login.

use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::Url;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::account::Account;
use super::http::{self, Envelope, Failure};
use super::sign_in::{login_body, refusal, send_auth_request};
use crate::diagnostic::Result;

const BROWSER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REQUEST_BYTES: u64 = 1 << 20;

async fn identity_provider(account: &Account, fields: Value) -> Result<Envelope> {
    let body = login_body(account, fields);
    let answer = send_auth_request(account, || {
        account.post("/session/authenticator-request").json(&body)
    })
    .await?;
    if answer.success {
        Ok(answer)
    } else {
        Err(refusal(account, &answer))
    }
}

pub async fn by_browser(account: &Account) -> Result<Value> {
    let failed = |why: String| {
        let fault = account.fault(
            "authenticator",
            format!("cannot sign in through a browser: {why}"),
        );
        fault.hint("set BROWSER to a command that opens an address, or sign in with a key pair")
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .await
        .map_err(|error| failed(error.to_string()))?;
    let port = listener
        .local_addr()
        .map_err(|error| failed(error.to_string()))?
        .port();
    let fields =
        json!({"AUTHENTICATOR": "EXTERNALBROWSER", "BROWSER_MODE_REDIRECT_PORT": port.to_string()});
    let provider = identity_provider(account, fields).await?;
    let page = provider
        .text("ssoUrl")
        .filter(|page| page.starts_with("https://") || page.starts_with("http://"));
    let page = page.ok_or_else(|| failed("Snowflake named no sign-in page".into()))?;

    let usual = if cfg!(target_os = "macos") {
        "open"
    } else {
        "xdg-open"
    };
    let opener = std::env::var("BROWSER").unwrap_or_else(|_| usual.into());
    let mut command = Command::new(&opener);
    let browser = command
        .arg(page)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let mut browser = browser.map_err(|error| failed(format!("{opener}: {error}")))?;

    // Browsers open connections that they never use, so each is served beside the others.
    let mut visits = FuturesUnordered::new();
    let waiting = async {
        loop {
            tokio::select! {
                Ok((socket, _)) = listener.accept() => visits.push(serve(socket, &account.url)),
                Some(visit) = visits.next() => if let Some(token) = visit { return Ok(token) },
                () = tokio::time::sleep(Duration::from_millis(200)) => {
                    if browser.try_wait().is_ok_and(|status| status.is_some_and(|status| !status.success())) {
                        return Err(failed(format!("{opener} failed")));
                    }
                }
            }
        }
    };
    let token = tokio::time::timeout(BROWSER_TIMEOUT, waiting).await;
    let token = token.map_err(|_| failed("nobody signed in within two minutes".into()))??;
    Ok(
        json!({"AUTHENTICATOR": "EXTERNALBROWSER", "TOKEN": token, "PROOF_KEY": provider.text("proofKey")}),
    )
}

/// Handles one connection from the browser. The token comes in a redirect's URL, or in a POST from
/// Snowflake's page after a CORS preflight.
async fn serve(socket: TcpStream, snowflake: &Url) -> Option<String> {
    let mut socket = BufReader::new(socket.take(MAX_REQUEST_BYTES));
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        socket
            .read_line(&mut head)
            .await
            .ok()
            .filter(|length| *length > 0)?;
    }
    let header = |name: &str| {
        head.lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    };
    let origin = snowflake.origin().ascii_serialization();
    if header("origin").is_some_and(|from| from != origin && from != "null") {
        return None;
    }
    let mut body = String::new();
    let length = header("content-length")
        .and_then(|length| length.parse().ok())
        .unwrap_or(0);
    (&mut socket)
        .take(length)
        .read_to_string(&mut body)
        .await
        .ok()?;

    let in_form = |form: &str| {
        let url = Url::parse(&format!("http://localhost/?{form}")).ok()?;
        url.query_pairs()
            .find(|(name, _)| name == "token")
            .map(|(_, token)| token.into_owned())
    };
    let in_address = head
        .split(' ')
        .nth(1)
        .and_then(|target| in_form(target.split_once('?')?.1));
    let in_json = || {
        Some(
            serde_json::from_str::<Value>(&body).ok()?["token"]
                .as_str()?
                .to_owned(),
        )
    };
    let token = in_address.or_else(in_json).or_else(|| in_form(&body));

    let page = if head.starts_with("GET") {
        "highwater has your sign-in. You can close this window."
    } else {
        r#"{"consent": true}"#
    };
    let response = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nAccess-Control-Allow-Origin: {origin}\r\n\
         Access-Control-Allow-Methods: POST\r\nAccess-Control-Allow-Headers: Content-Type\r\nConnection: close\r\n\r\n{page}",
        page.len()
    );
    socket
        .get_mut()
        .get_mut()
        .write_all(response.as_bytes())
        .await
        .ok();
    token
}

pub async fn by_okta(account: &Account, okta: &Url) -> Result<Value> {
    let failed =
        |why: &str| account.fault("authenticator", format!("cannot sign in with Okta: {why}"));
    let provider = identity_provider(
        account,
        json!({"AUTHENTICATOR": account.key("authenticator")}),
    )
    .await?;
    // The password goes only to the Okta that the profile names.
    let on_okta = |key| {
        let url = provider
            .text(key)
            .and_then(|url| Url::parse(url).ok())
            .filter(|url| url.origin() == okta.origin());
        url.ok_or_else(|| {
            failed("the account uses another identity provider than `authenticator` names")
        })
    };
    let token_url = on_okta("tokenUrl")?;
    let page_url = on_okta("ssoUrl")?;
    let refused =
        |failure: Failure| failed(&failure.cause).hint("check the target's `user` and `password`");

    let login = json!({"username": account.key("user"), "password": account.key("password")});
    let answer = http::download(account.client.post(token_url).json(&login))
        .await
        .map_err(refused)?;
    let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
    let token = answer["sessionToken"]
        .as_str()
        .or(answer["cookieToken"].as_str());
    let token = token.ok_or_else(|| {
        failed("it gave no token").hint("with a second factor, use `externalbrowser`")
    })?;
    let page = account
        .client
        .get(page_url)
        .query(&[("RelayState", "/"), ("onetimetoken", token)]);
    let page = http::download(page).await.map_err(refused)?;

    // The SAML assertion goes only to the account that it was issued for.
    let action = page
        .split_once("<form")
        .and_then(|(_, form)| form.split_once("action=\"")?.1.split('"').next());
    let action = action
        .and_then(|action| Url::parse(&action.replace("&#x3a;", ":").replace("&#x2f;", "/")).ok());
    if action.is_none_or(|action| action.origin() != account.url.origin()) {
        return Err(failed(
            "its answer is meant for another Snowflake address than the target's",
        ));
    }
    Ok(json!({"RAW_SAML_RESPONSE": page}))
}
