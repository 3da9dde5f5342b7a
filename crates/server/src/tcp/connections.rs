//! Taking connections, and letting go of those that idle or stall.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutStream;

use super::{Remote, Tcp, TcpSettings};
use crate::context::Api;

/// The rest after a failure to accept, which is mostly for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(250);
/// A long wait sends nothing, so only the kernel's probes notice that its client has vanished.
const PROBE_AFTER: Duration = Duration::from_secs(60);
/// How long the rest of a refused request is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);

/// Serves from when there is a listener until the server closes and the last connection has ended.
pub(crate) async fn serve(api: &Api, router: Router) {
    let Some(tcp) = &api.tcp else { return };
    let mut connections = JoinSet::new();
    let accepting = async {
        loop {
            if let Err(error) = accept(tcp, api, &router, &mut connections).await {
                logger::warn!("cannot take a TCP connection: {error}");
            }
            tokio::time::sleep(ACCEPT_RETRY).await;
        }
    };
    let _ = api.while_open(accepting).await;
    while connections.join_next().await.is_some() {}
}

async fn accept(
    tcp: &Tcp,
    api: &Api,
    router: &Router,
    connections: &mut JoinSet<()>,
) -> io::Result<()> {
    let mut opened = tcp.0.listener.subscribe();
    let listener = opened.wait_for(Option::is_some).await.ok().and_then(|open| open.clone());
    let Some((listener, _)) = listener else { return Ok(()) };
    let listener = TcpListener::from_std(listener.try_clone()?)?;
    loop {
        let has_room = connections.len() < tcp.0.settings.borrow().max_connections.max(1);
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if has_room => {
                let (stream, settings) = (accepted?.0, tcp.0.settings.borrow().clone());
                let conversation = converse(stream, settings, api.clone(), router.clone());
                let mut token = tcp.0.token.subscribe();
                connections.spawn(async move {
                    tokio::select! {
                        () = conversation => {}
                        _ = token.changed() => {}
                    }
                });
            }
        }
    }
}

/// A connection's errors are its client's doing, and are not worth a line in the log.
async fn converse(mut stream: TcpStream, settings: Arc<TcpSettings>, api: Api, router: Router) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER));
    {
        let mut limited = TimeoutStream::new(&mut stream);
        limited.set_write_timeout(Some(settings.client_timeout));
        let router = TowerToHyperService::new(router);
        let service = service_fn(|mut request| {
            request.extensions_mut().insert(Remote(settings.clone()));
            router.call(request)
        });
        // The time for a head runs from the end of the request before, so it bounds idling too.
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(settings.client_timeout);
        let mut connection = pin!(http.serve_connection(TokioIo::new(Box::pin(limited)), service));
        if api.while_open(connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
            return;
        }
    }
    // Closing with input unread resets the connection, and the client may lose our refusal.
    let _ = stream.shutdown().await;
    let mut nowhere = tokio::io::sink();
    let rest = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut nowhere));
    let _ = api.while_open(rest).await;
}
