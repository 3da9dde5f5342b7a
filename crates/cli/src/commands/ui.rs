//! `ui`.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::json;
use server::OperatorToken;
use server::api::{Listen, Listening};

use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output};

/// The token goes after `#`, which a browser sends to no server and no proxy.
pub(super) async fn ui(client: &Client, output: Output) -> Result {
    let home = client.home();
    let port = home.last_ui_port();
    let Listening { mut address, .. } =
        client.ask(Call::post("/listen", &Listen { port })?.repeatable()).await?;
    let token = OperatorToken::read(home.token());
    let token = token.map_err(|error| Error::Failed(error.to_string()))?;
    if port != Some(address.port()) {
        // It only keeps bookmarks and open tabs working, so a full disk is no reason to fail.
        let _ = fs::write(home.ui_port(), format!("{}\n", address.port()));
    }

    if !address.ip().to_canonical().is_loopback() && !output.json {
        terminal::note(format_args!(
            "the daemon listens on {address}, beyond loopback and without TLS"
        ));
    }
    address.set_ip(match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        named => named,
    });
    let url = format!("http://{address}/#token={}", token.reveal());
    Exit::Fine.after(output.show(&json!({ "url": url, "address": address }), |_| url.clone()))
}
