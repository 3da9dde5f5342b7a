//! The daemon's TCP side.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};

use dispatch_state::{DispatchState, EventId, View};
use server::{Server, Tcp, TcpError};
use service::Service;

use super::{HANDOVER, retry_while};
use crate::config::Config;
use crate::config::http::Address;
use crate::error::{Error, Result};
use crate::home::Home;

pub(super) struct Web {
    tcp: Tcp,
    /// `--listen`, which overrides the config.
    flag: Option<Address>,
    last_event_before_start: EventId,
}

impl Web {
    /// Binds at once, so that a daemon that cannot listen does not start.
    pub(super) fn open(
        home: &Home,
        config: &Config,
        flag: Option<Address>,
        state: &DispatchState,
    ) -> Result<Self> {
        let last_event_before_start =
            state.snapshot().map_or(EventId::new(0), |view| view.last_event());
        let web = Self { tcp: Tcp::new(home.token()), flag, last_event_before_start };
        web.tcp.reconfigure(config.tcp_settings());
        if let Some(Address(address)) = flag.or(config.http.listen) {
            let bound = retry_while(HANDOVER, || web.tcp.listen(address), is_taken);
            bound.map_err(|error| Error::Failed(error.to_string()))?;
        } else if let Some(port) = home.last_ui_port() {
            // An open board keeps asking there. The daemon is of use without it.
            if let Err(error) = web.tcp.listen((Ipv4Addr::LOCALHOST, port).into()) {
                logger::warn!("the board is not served until `dogwatch ui` is run: {error}");
            }
        }
        Ok(web)
    }

    /// Where the flag or the config says to listen.
    pub(super) fn wanted(&self, config: &Config) -> Option<SocketAddr> {
        self.flag.or(config.http.listen).map(|address| address.0)
    }

    pub(super) fn announce(&self) {
        let Some(address) = self.tcp.address() else { return };
        logger::info!("serving on http://{address}");
        if !address.ip().to_canonical().is_loopback() {
            logger::warn!(
                "{address} is beyond loopback and has no TLS: whoever reads a token off the network can run commands here"
            );
        }
    }

    pub(super) fn server(&self, service: Service) -> Server {
        Server::for_service(service)
            .tcp(self.tcp.clone())
            .count_events_after(self.last_event_before_start)
    }

    /// Takes up new settings and a new token. A listener stays where it is.
    pub(super) fn reload(&self, config: &Config) -> Result<(), String> {
        self.tcp.reconfigure(config.tcp_settings());
        let before = self.tcp.address();
        let wanted = self.wanted(config);
        let Some(address) = wanted.or(before) else { return Ok(()) };
        match self.tcp.listen(address) {
            Ok(_) if before.is_none() => self.announce(),
            Ok(bound) if bound == address || address == SocketAddr::new(bound.ip(), 0) => {}
            Ok(bound) => {
                return Err(format!("it is still serving on {bound}: a move takes a restart"));
            }
            Err(error) => return Err(error.to_string()),
        }
        Ok(())
    }
}

fn is_taken(bound: &Result<SocketAddr, TcpError>) -> bool {
    matches!(bound, Err(TcpError::Bind(_, error)) if error.kind() == ErrorKind::AddrInUse)
}
