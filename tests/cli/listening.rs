//! Opening the TCP listener: `--listen`, `[http]`, `ui` and the token's file.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::tcp::{Remote, Reply};
use crate::support::{Scratch, eventually};

#[test]
fn a_daemon_has_no_listener_and_no_token_until_ui_asks() {
    let scratch = Scratch::new();
    let daemon = scratch.serve();
    let file = scratch.home().join("token");
    assert!(!daemon.stderr().contains("http://") && !file.exists());

    let remote = scratch.sign_in();
    assert!(remote.address.ip().is_loopback());
    assert_eq!(remote.ask("GET /v1/status", "").status, 200);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_to_string(file).unwrap().trim(), remote.token);
    assert_ne!(Scratch::new().sign_in().token, remote.token);
}

#[test]
fn ui_gives_the_same_link_after_a_restart_unless_its_port_is_taken() {
    let scratch = Scratch::new();
    let first = scratch.sign_in();
    assert_eq!(first.ask("GET /v1/status", "").status, 200);
    scratch.kill_daemon();
    let second = scratch.sign_in();
    assert_eq!((second.address, &second.token), (first.address, &first.token));

    scratch.ok(&["shutdown"]);
    let _squatter = TcpListener::bind(first.address).unwrap();
    let third = scratch.sign_in();
    assert_ne!(third.address, first.address);
    assert_eq!(third.ask("GET /v1/status", "").status, 200);
}

#[test]
fn an_autostarted_daemon_listens_where_the_config_says() {
    let scratch = Scratch::with_config("[http]\nlisten = '127.0.0.2:0'");
    let remote = scratch.sign_in();
    assert_eq!(remote.address.ip().to_string(), "127.0.0.2");
    assert_eq!(remote.ask("GET /v1/status", "").status, 200);
}

#[test]
fn listening_beyond_loopback_is_warned_of() {
    for (address, warned) in [("0.0.0.0:0", true), ("localhost:0", false), ("0", false)] {
        let scratch = Scratch::with_config("[http]\nlisten = '127.0.0.2:0'");
        let daemon = scratch.spawn(&["serve", "--listen", address]);
        daemon.await_stderr("listening on");
        assert_eq!(daemon.stderr().contains("has no TLS"), warned, "{}", daemon.stderr());
        scratch.run(&["ui"]).exits(0).prints("http://127.0.0.1:");
    }
}

#[test]
fn a_daemon_that_cannot_listen_does_not_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let scratch = Scratch::with_config(&format!("[http]\nlisten = '{address}'"));
    for command in [&["serve", "--listen", &address][..], &["status"]] {
        scratch.run(command).exits(1).notes(&format!("cannot listen on {address}: Address"));
    }
    assert!(scratch.daemon().is_none());
}

#[test]
fn a_bad_address_or_name_is_explained() {
    let scratch = Scratch::new();
    scratch.run(&["serve", "--listen", "127.0.0.1"]).exits(2).notes("an IP address and a port");
    for (line, advice) in [
        ("listen = 70000", "an IP address and a port"),
        ("hosts = ['https://tasks.example']", "with no scheme"),
        ("lisen = '127.0.0.1:0'", "`listen`"),
    ] {
        scratch.configure(format!("[http]\n{line}"));
        scratch.run(&["serve"]).exits(2).notes("config.toml:2").notes(advice);
    }
}

#[test]
fn an_operator_may_choose_the_token_but_not_a_weak_one() {
    let scratch = Scratch::with_config("");
    let file = scratch.home().join("token");
    for weak in ["", "hunter2"] {
        fs::write(&file, weak).unwrap();
        let refused = scratch.run(&["ui"]).exits(1).notes("must be 32 to 256 letters");
        assert!(!refused.stderr.contains("hunter2"));
    }
    let chosen = "chosen-by-an-operator-0123456789-abcdef";
    fs::write(&file, format!("\u{feff}{chosen}\r\n\r\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(scratch.sign_in().ask_as(chosen, "GET /v1/status", "").status, 200);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_new_token_signs_out_whoever_had_the_old_one() {
    let scratch = Scratch::new();
    let old = scratch.sign_in();
    let stream = old.send("GET /v1/events/stream", &old.headers(&old.token), "");
    stream.peek(&mut [0]).unwrap();

    fs::remove_file(scratch.home().join("token")).unwrap();
    let new = scratch.sign_in();
    assert_eq!(Reply::read(stream).status, 200);
    old.ask("GET /v1/status", "").is_refused(401, "bad_token");
    assert_eq!(new.ask("GET /v1/status", "").status, 200);
}

#[test]
fn a_reload_takes_up_new_hosts() {
    let scratch = Scratch::new();
    let remote = scratch.sign_in();
    let by_name = |remote: &Remote| remote.ask_with("GET /healthz", "Host: tasks.example\r\n", "");
    by_name(&remote).is_refused(403, "foreign_host");
    scratch.configure("[http]\nhosts = ['tasks.example']");
    scratch.signal_daemon(Signal::HUP);
    eventually("the name is allowed", || by_name(&remote).status == 200);
}
