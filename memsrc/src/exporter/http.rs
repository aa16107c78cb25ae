//! The HTTP side: two paths, and bounds on what a client can take.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ACCEPT_ENCODING, ALLOW, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, VARY},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::Encoding;

pub const MOST_CONNECTIONS: usize = 32;
/// The least that hyper allows.
const LARGEST_REQUEST: usize = 8192;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(30);

/// What only the owner of the sampler can answer.
pub enum Question {
    Metrics(Encoding, oneshot::Sender<Bytes>),
    IsSampling(oneshot::Sender<bool>),
}

/// Serves for ever. A connection over the limit ends the oldest, so idle ones shut nobody out.
pub async fn serve(listener: TcpListener, questions: mpsc::Sender<Question>) -> Infallible {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.retain(|connection| !connection.is_finished());
                connections.push_back(tokio::spawn(converse(stream, questions.clone())));
                if connections.len() > MOST_CONNECTIONS {
                    connections.pop_front().inspect(JoinHandle::abort);
                }
                // Lets that take effect, and the newcomer be heard, before the next is accepted.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(stream: TcpStream, questions: mpsc::Sender<Question>) {
    let service = service_fn(|request| {
        let questions = questions.clone();
        async move { answer(request, questions).await.ok_or("memsrc is stopping") }
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .max_buf_size(LARGEST_REQUEST)
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIME);
    // A client's failure is its own.
    _ = timeout(CONNECTION_TIME, http.serve_connection(TokioIo::new(stream), service)).await;
}

async fn answer(
    request: Request<Incoming>,
    questions: mpsc::Sender<Question>,
) -> Option<Response<Full<Bytes>>> {
    let respond = |status, body: Bytes, headers: &[_]| {
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        let plain = (CONTENT_TYPE, "text/plain; charset=utf-8");
        for (name, value) in std::iter::once(&plain).chain(headers) {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        Some(response)
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return respond(
            StatusCode::METHOD_NOT_ALLOWED,
            "Use GET.\n".into(),
            &[(ALLOW, "GET, HEAD")],
        );
    }
    match request.uri().path() {
        "/metrics" => {
            let (encoding, (reply, metrics)) = (encoding(request.headers()), oneshot::channel());
            questions.send(Question::Metrics(encoding, reply)).await.ok()?;
            let headers = [
                (CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
                (VARY, "Accept-Encoding"),
                (CONTENT_ENCODING, "gzip"),
            ];
            respond(
                StatusCode::OK,
                metrics.await.ok()?,
                if encoding == Encoding::Gzip { &headers } else { &headers[..2] },
            )
        }
        "/healthz" => {
            let (reply, is_sampling) = oneshot::channel();
            questions.send(Question::IsSampling(reply)).await.ok()?;
            if is_sampling.await.ok()? {
                respond(StatusCode::OK, "ok\n".into(), &[])
            } else {
                respond(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "Sampling has stopped: no event is running on any CPU.\n".into(),
                    &[],
                )
            }
        }
        _ => respond(StatusCode::NOT_FOUND, "memsrc serves /metrics and /healthz.\n".into(), &[]),
    }
}

pub(super) fn encoding(headers: &HeaderMap) -> Encoding {
    let lists = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|list| list.to_str().ok());
    let accepts_gzip = lists.flat_map(|list| list.split(',')).any(|offer| {
        let (name, weight) = offer.split_once(';').unwrap_or((offer, ""));
        let refused =
            weight.split_once('=').is_some_and(|(_, weight)| weight.trim().parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !refused
    });
    if accepts_gzip { Encoding::Gzip } else { Encoding::Plain }
}
