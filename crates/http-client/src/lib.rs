//! The HTTP/1.1 client behind the command line, webhooks, and calls to and from a cluster.
//!
//! A [`Server`] makes a [`Connection`], which sends requests. No redirect is followed, and no proxy
//! is used unless the caller asks, since either would take a token to a host that nobody named.
//! This crate must never know what a request means, or when it is safe to send again. It serves
//! the other Dogwatch crates, and its API may change in any release.

#![doc(hidden)]

mod connection;
mod error;
mod proxy;
mod server;
mod tls;

pub use connection::{Connection, next_piece, read_body};
pub use error::Error;
pub use hyper::body::{Bytes, Incoming};
pub use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri, header};
pub use server::Server;
pub use tls::{Tls, certificates, private_key};
