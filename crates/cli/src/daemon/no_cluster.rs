//! A build without the `nomad` feature, whose config refuses every pool on a cluster.

use std::net::SocketAddr;

use dispatch_state::DispatchState;
use dispatcher::Builder;

use crate::config::Config;
use crate::error::Result;
use crate::home::Home;

pub(super) struct Clusters;

impl Clusters {
    pub(super) fn new(_: &DispatchState, _: &Home) -> Self {
        Self
    }

    pub(super) fn configure(&self, _: &Config, _: Option<SocketAddr>) -> Result<()> {
        Ok(())
    }

    pub(super) fn attach(&self, dispatcher: Builder) -> Builder {
        dispatcher
    }
}
