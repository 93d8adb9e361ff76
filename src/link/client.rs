//! Signed requests to one destination.

use std::{error::Error, time::Duration};

use axum::body::Bytes;
use parking_lot::Mutex;
use reqwest::{Response, StatusCode, header::CONTENT_TYPE, redirect};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    signature::{EPOCH, Outgoing, ROUTES, Rejection},
    tls,
};
use crate::{
    grant::PublicKey,
    kernel::{Code, Refusal, Result, Service},
    model::{Endpoint, EnvironmentId, text},
};

/// How long a destination has to answer, beyond any time that it was asked to wait.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER: usize = 4 << 20;
const MAX_QUOTE_CHARS: usize = 500;

#[derive(Debug)]
pub(super) enum Failure {
    /// No answer came. `sent` says whether the request may have arrived all the same.
    Unreachable { sent: bool, cause: String },
    /// The destination refused the request itself, and did nothing.
    Rejected(Refusal),
}

impl Failure {
    pub fn cause(&self) -> &str {
        match self {
            Self::Unreachable { cause, .. } => cause,
            Self::Rejected(refusal) => &refusal.message,
        }
    }

    pub fn for_user(self, place: &Endpoint) -> Refusal {
        match self {
            Self::Unreachable { cause, .. } => Refusal::new(
                Code::EnvironmentUnreachable,
                format!(
                    "cannot reach {}: {cause}. Check the address and the firewall, then use the same invite again",
                    place.address
                ),
            ),
            Self::Rejected(refusal) => Refusal::invalid(format!("the other environment refused: {refusal}")),
        }
    }
}

/// Another environment's text, clipped and escaped so that it is safe to show.
pub(super) fn quote(words: &str) -> String {
    text::one_line(text::clip(words, MAX_QUOTE_CHARS)).into()
}

fn cause(error: &reqwest::Error) -> String {
    let deepest = std::iter::successors(Some(error as &dyn Error), |&error| error.source()).last();
    match deepest.map(ToString::to_string).unwrap_or_default() {
        _ if error.is_timeout() => "it did not answer in time".into(),
        words if words.contains("ApplicationVerificationFailure") => {
            "the certificate there does not hold the environment's key (if a proxy ends TLS, give --behind-proxy)"
                .into()
        }
        words if words.contains("InvalidContentType") => {
            "what listens there does not speak TLS (give the port of --link-listen, not that of --listen)".into()
        }
        words => quote(&words),
    }
}

pub(super) struct Client {
    pub place: Endpoint,
    destination: EnvironmentId,
    http: reqwest::Client,
    /// The destination's last known epoch.
    epoch: Mutex<String>,
}

impl Client {
    pub fn new(place: Endpoint, destination: EnvironmentId, key: PublicKey) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .no_proxy()
            .https_only(true)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        let failed = |cause: String| Refusal::new(Code::Unavailable, format!("cannot set up TLS: {cause}"));
        let builder = if place.behind_proxy {
            builder
        } else {
            builder.tls_backend_preconfigured(tls::pinned(key).map_err(|error| failed(error.to_string()))?)
        };
        let http = builder.build().map_err(|error| failed(cause(&error)))?;
        Ok(Self { place, destination, http, epoch: Mutex::new("unknown".into()) })
    }

    /// Every request of the protocol can be repeated safely, so one that meets a dead connection is retried.
    pub async fn post<T: DeserializeOwned>(
        &self,
        service: &Service,
        route: &str,
        body: &impl Serialize,
        limit: Duration,
    ) -> Result<T, Failure> {
        let unsent = |cause: String| Failure::Unreachable { sent: false, cause };
        let body = Bytes::from(serde_json::to_vec(body).map_err(|error| unsent(error.to_string()))?);
        let address = &self.place.address;
        let prefix = address.match_indices('/').nth(2).map_or("", |(at, _)| &address[at..]);
        let (mut sent, mut tries) = (false, 0..2);
        loop {
            let epoch = self.epoch.lock().clone();
            let outgoing = Outgoing {
                source: &service.environment,
                destination: &self.destination,
                prefix,
                route,
                epoch: &epoch,
                body: &body,
            };
            let headers = outgoing.sign(&service.identity, service.now()).map_err(|error| unsent(error.to_string()))?;
            let request = self
                .http
                .post(format!("{address}{ROUTES}{route}"))
                .headers(headers)
                .header(CONTENT_TYPE, "application/json");
            let response = match request.body(body.clone()).timeout(limit).send().await {
                Ok(response) => response,
                Err(error) => {
                    sent |= !error.is_connect();
                    if error.is_connect() || error.is_timeout() || tries.next().is_none() {
                        return Err(Failure::Unreachable { sent, cause: cause(&error) });
                    }
                    continue;
                }
            };
            let current =
                response.headers().get(EPOCH).and_then(|epoch| epoch.to_str().ok()).filter(|epoch| epoch.len() <= 64);
            match current.filter(|_| response.status() == StatusCode::UNAUTHORIZED).map(String::from) {
                Some(current) if tries.next().is_some() => {
                    *self.epoch.lock() = current;
                    // Read to its end, so that the connection is kept.
                    let _ = read(response).await;
                }
                _ => return decode(response, sent).await,
            }
        }
    }
}

async fn read(mut response: Response) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| cause(&error))? {
        if bytes.len() + chunk.len() > MAX_ANSWER {
            return Err("its answer is too large".into());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// `sent_before` says that an earlier try of this request may have arrived.
async fn decode<T: DeserializeOwned>(response: Response, sent_before: bool) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Problem {
        code: Code,
        detail: String,
    }
    let status = response.status();
    let lost = |cause| Failure::Unreachable { sent: true, cause };
    let bytes = read(response).await.map_err(lost)?;
    if status.is_success() {
        return serde_json::from_slice(&bytes)
            .map_err(|_| lost("its answer does not follow the link protocol; upgrade hallpass there".into()));
    }
    Err(match serde_json::from_slice::<Problem>(&bytes) {
        // This side signs as the protocol asks, so the other cannot read a signature that is well formed.
Ok(problem) if problem.detail.contains(&Rejection::Unsigned.to_string()) => Failure::Unreachable {
sent: sent_before,
cause: "it cannot read this version's signatures; upgrade hallpass there, or let its proxy pass the signature headers".into(),
},
Ok(problem) if status.is_client_error() && !sent_before => {
            Failure::Rejected(Refusal::new(problem.code, quote(&problem.detail)))
        }
        Ok(problem) => lost(quote(&problem.detail)),
        Err(_) if status.is_redirection() => {
            lost(format!("it answered {status}, and no redirect is followed; set the link's address"))
        }
        Err(_) => lost(format!("it answered {status}")),
    })
}
