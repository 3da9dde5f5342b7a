//! `[notify]`, with a command, and with a webhook on loopback. The TLS test needs `openssl`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use rustix::process::{Pid, Signal};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::support::{DEADLINE, Running, Scratch, eventually, is_alive};

/// A request's head, and its JSON or else its text.
type Posted = (String, Value);

/// Answers one request with each of these statuses. Gives its port, and what was posted.
fn webhook(statuses: &'static [&str], tls: Option<ServerConfig>) -> (u16, mpsc::Receiver<Posted>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, (post, posts)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    let tls = tls.map(Arc::new);
    std::thread::spawn(move || {
        for status in statuses {
            let posted = listener.incoming().flatten().find_map(|stream| match tls.clone() {
                Some(tls) => {
                    answer(StreamOwned::new(ServerConnection::new(tls).ok()?, stream), status)
                }
                None => answer(stream, status),
            });
            let _ = post.send(posted.unwrap());
        }
    });
    (port, posts)
}

fn answer(stream: impl Read + Write, status: &str) -> Option<Posted> {
    let mut stream = BufReader::new(stream);
    let mut lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
    let body = std::io::read_to_string(stream.by_ref().take(length)).ok()?;
    let body = serde_json::from_str(&body).unwrap_or(body.into());
    let reply = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    stream.get_mut().write_all(reply.as_bytes()).and_then(|()| stream.get_mut().flush()).ok()?;
    Some((head.join("\n"), body))
}

fn with_script(scratch: &Scratch, script: &str, more: &str) {
    scratch.write("tell", format!("cd '{}'\n{script}\n", scratch.path("").display()));
    let script = scratch.path("tell");
    scratch.configure(format!("[notify]\ncommand = ['sh', '{}']\n{more}", script.display()));
}

fn told(scratch: &Scratch, count: usize) -> Vec<Value> {
    eventually("the notices have come", || scratch.read("told").matches('\n').count() >= count);
    scratch.read("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn await_failure(scratch: &Scratch, words: &str) {
    eventually(&format!("status says {words}"), || scratch.ok(&["status"]).contains(words));
}

#[test]
fn command_gets_each_chosen_event_as_json_with_no_environment() {
    let scratch = Scratch::new();
    with_script(&scratch, "cat >> told", "on = ['blocked', 'review']");
    scratch.run(&["run", "--", "true"]).exits(0);
    let title = "$(touch \"pwned\")";
    scratch.run(&["run", "--title", title, "--env", "WORD=swordfish", "--", "false"]).exits(1);
    scratch.run(&["run", "--review", "--", "true"]).exits(3);

    let notices = told(&scratch, 2);
    assert_eq!([&notices[0]["topic"], &notices[1]["topic"]], ["blocked", "review"]);
    let blocked = &notices[0];
    assert_eq!((&blocked["kind"], &blocked["task"]), (&"task_blocked".into(), &2.into()));
    assert_eq!(
        [&blocked["about"]["title"], &blocked["about"]["reason"]["kind"]],
        [title, "failed"]
    );
    assert!(
        blocked["summary"].as_str().unwrap().starts_with(&format!("task 2 ({title}): blocked"))
    );
    assert!(!scratch.read("told").contains("swordfish") && !scratch.path("pwned").exists());
}

#[test]
fn failing_notice_shows_in_status_outlasts_a_kill_and_goes_to_the_config_that_is_reread() {
    let scratch = Scratch::new();
    with_script(&scratch, "echo 'no signal' >&2; exit 7", "");
    scratch.run(&["run", "--", "false"]).exits(1);
    await_failure(&scratch, "last failure: the command ended with exit status: 7: no signal");
    scratch.kill_daemon();
    await_failure(&scratch, "1 waiting");

    let told_file = scratch.path("told");
    scratch.configure(format!("[notify]\ncommand = ['tee', '-a', '{}']", told_file.display()));
    scratch.signal_daemon(Signal::HUP);
    assert_eq!(told(&scratch, 1)[0]["task"], 1);
    eventually("status is clear", || scratch.json(&["status"])["notices"]["error"].is_null());
}

#[test]
fn command_that_hangs_is_ended_with_its_children_and_holds_up_no_task() {
    let scratch = Scratch::new();
    with_script(&scratch, "sleep 600 & echo $! >> children; wait", "timeout = '1s'");
    scratch.run(&["run", "--", "false"]).exits(1);
    eventually("it has a child", || scratch.read("children").contains('\n'));
    scratch.run(&["run", "--", "true"]).exits(0);

    await_failure(&scratch, "it took longer than 1s");
    let child = scratch.read("children").lines().next().unwrap().parse().unwrap();
    eventually("its child is dead", || !is_alive(Pid::from_raw(child).unwrap()));
}

#[test]
fn webhook_is_retried_follows_no_redirect_and_its_secrets_are_never_shown() {
    let (port, posts) = webhook(&["307 swordfish\r\nLocation: /elsewhere", "204 Fine"], None);
    let scratch = Scratch::with_config(&format!(
        "[notify]\nurl = 'http://127.0.0.1:{port}/hook?key=swordfish'\n\
         headers = {{ Authorization = 'Bearer swordfish' }}\n"
    ));
    let daemon = Running::start(scratch.command(&["serve"]).env("DOGWATCH_LOG", "trace"));
    daemon.await_stderr("listening on");
    scratch.run(&["run", "--", "true"]).exits(0);

    let [first, second] = [(); 2].map(|()| posts.recv_timeout(DEADLINE).unwrap());
    assert_eq!((&first, &second.1["topic"]), (&second, &"finished".into()));
    for line in ["POST /hook?key=swordfish ", "authorization: Bearer swordfish", "application/json"]
    {
        assert!(first.0.contains(line), "{}", first.0);
    }
    daemon.await_stderr("the webhook answered 307 Temporary Redirect");

    // Its server has gone.
    scratch.run(&["run", "--", "true"]).exits(0);
    await_failure(&scratch, "cannot reach the webhook");
    let shown = [daemon.stderr(), scratch.ok(&["status", "--json"]), scratch.ok(&["events"])];
    assert!(shown.iter().all(|text| !text.contains("swordfish")), "{shown:?}");
}

#[test]
fn a_failed_fire_shows_its_schedule_and_cause_in_each_chat_services_own_body() {
    let noisy = "seq -f '%0900g' 30; echo \"<!channel> \\`\\`\\` $API_TOKEN\"; printf '\\033[31mdisk is full\\n' >&2; exit 3";
    for (format, field, limit) in
        [("slack", "/text", 4000), ("discord", "/content", 2000), ("ntfy", "", 4096)]
    {
        let (port, posts) = webhook(&["200 OK"], None);
        let scratch = Scratch::with_config(&format!(
            "[notify]\nurl = 'http://127.0.0.1:{port}/'\nformat = '{format}'\non = ['blocked']"
        ));
        let add = ["schedule", "add", "backup", "@yearly", "--tz", "UTC", "--title", "dump"];
        scratch.ok(&[&add[..], &["--env", "API_TOKEN=swordfish-12345", "--shell", noisy]].concat());
        scratch.ok(&["schedule", "run", "backup"]);

        let (head, body) = posts.recv_timeout(DEADLINE).unwrap();
        let text = body.pointer(field).and_then(Value::as_str).unwrap();
        for words in ["schedule `backup`", "status 3", "disk is full"] {
            assert!(text.contains(words), "{text}");
        }
        assert!(
            text.len() <= limit && !text.contains("swordfish") && !text.contains("[31m"),
            "{text}"
        );
        match format {
            "slack" => {
                assert!(text.contains("&lt;!channel&gt;") && text.matches("```").count() == 2)
            }
            "discord" => assert_eq!(body["allowed_mentions"]["parse"], Value::Array(Vec::new())),
            _ => assert!(head.contains("title: Dogwatch: blocked") && head.contains("text/plain")),
        }
    }
}

#[test]
fn a_log_is_not_sent_once_the_secrets_that_its_run_had_are_replaced() {
    let scratch = Scratch::new();
    with_script(&scratch, "test -e up && cat >> told", "");
    scratch
        .run(&["run", "--env", "API_TOKEN=swordfish-12345", "--shell", "echo $API_TOKEN; false"])
        .exits(1);
    scratch.ok(&["set", "1", "--env", "API_TOKEN=another-67890"]);
    scratch.write("up", "");
    scratch.ok(&["reload"]);
    assert!(!told(&scratch, 1)[0].to_string().contains("swordfish"));
}

#[test]
fn a_groups_end_is_one_notice_with_its_counts() {
    let scratch = Scratch::new();
    with_script(&scratch, "cat >> told", "on = ['group']");
    scratch.write("lines", "true\nfalse\ntrue\n");
    scratch.run(&["run", "--batch", "lines", "--group", "g"]).exits(1);
    assert_eq!(told(&scratch, 1)[0]["summary"], "group `g` has come to its end: 1 blocked, 2 done");
}

#[test]
fn a_body_that_is_refused_is_given_up_at_once_and_a_request_to_wait_is_honoured() {
    let (port, posts) = webhook(&["400 Bad Request", "429 Slow\r\nRetry-After: 3", "200 OK"], None);
    let scratch = Scratch::with_config(&format!("notify.url = 'http://127.0.0.1:{port}/'"));
    scratch.run(&["run", "--", "false"]).exits(1);
    await_failure(&scratch, "1 given up; last failure: the webhook answered 400");

    let before = std::time::Instant::now();
    scratch.run(&["run", "--", "false"]).exits(1);
    let tasks = [(); 3].map(|()| posts.recv_timeout(DEADLINE).unwrap().1["task"].clone());
    assert_eq!(tasks, [1, 2, 2]);
    assert!(before.elapsed().as_secs() >= 3);
}

#[test]
fn https_webhook_is_sent_only_to_a_server_that_is_trusted() {
    let scratch = Scratch::new().without_autostart();
    for name in ["ours", "other"] {
        let make = format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
             -keyout {name}.key -out {name}.pem"
        );
        scratch.shell(&make).exits(0);
    }
    let certificate = CertificateDer::from_pem_file(scratch.path("ours.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(scratch.path("ours.key")).unwrap();
    #[allow(deprecated, reason = "there is only one provider to choose")]
    let tls =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
    let (port, posts) = webhook(&["200 OK"], Some(tls.unwrap()));
    scratch.configure(format!("[notify]\nurl = 'https://127.0.0.1:{port}/hook'\n"));
    let trusting = |file| {
        let daemon =
            Running::start(scratch.command(&["serve"]).env("SSL_CERT_FILE", scratch.path(file)));
        daemon.await_stderr("listening on");
        daemon
    };

    let _wary = trusting("other.pem");
    scratch.run(&["run", "--", "true"]).exits(0);
    await_failure(&scratch, "its certificate is not trusted");
    scratch.ok(&["shutdown"]);
    assert!(posts.try_recv().is_err());

    let _daemon = trusting("ours.pem");
    assert_eq!(posts.recv_timeout(DEADLINE).unwrap().1["kind"], "task_done");
}

#[test]
fn bad_notify_section_is_refused_without_quoting_its_secrets() {
    let url = "url = 'http://127.0.0.1:1/swordfish'";
    for (keys, cause) in [
        ("url = 'ftp://127.0.0.1/swordfish'".into(), "2:7: expected an http or https URL"),
        ("url = 'swordfish'".into(), "expected an http or https URL"),
        (format!("{url}\ncommand = ['true']"), "`command` or `url`, not both"),
        (format!("{url}\nheaders = 'Key: swordfish'"), "expected a table"),
        (format!("{url}\nheaders = {{ 'Key: swordfish' = '' }}"), "a header's name is"),
        (
            format!("{url}\nheaders = {{ Key = \"a\\nswordfish\" }}"),
            "`key` needs one line of ASCII text",
        ),
        (format!("{url}\non = ['blokked']"), "did you mean `blocked`?"),
        ("headers = { Key = 'swordfish' }".into(), "`headers` needs a `url`"),
        ("on = ['stuck']".into(), "needs a `command` or a `url`"),
    ] {
        let scratch = Scratch::with_config(&format!("[notify]\n{keys}\n"));
        let refused = scratch.run(&["serve"]).exits(2).notes(cause);
        assert!(!refused.stderr.contains("swordfish"), "{}", refused.stderr);
    }
    let refused = Scratch::with_config("notify = 'swordfish'").run(&["serve"]).exits(2);
    assert!(!refused.notes("expected a table").stderr.contains("swordfish"));
}
