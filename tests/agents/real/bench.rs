//! Where a real program runs: a network namespace with only loopback, a scratch home, an environment
//! of our own making, and a dummy key.

use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use super::model::{Model, Reply};
use crate::support::{Scratch, column, eventually};

pub(super) const TASK: &str = "Paint the fence.";
const PROGRAMS: &str = "DOGWATCH_TEST_AGENTS";
const IS_INSIDE: &str = "DOGWATCH_TEST_IN_NAMESPACE";

/// Agent `real`, and its model.
pub(super) struct Bench {
    pub(super) scratch: Scratch,
    pub(super) model: Model,
}

/// Runs the calling test again in a namespace of its own, and `body` only there.
pub(super) fn offline(body: impl FnOnce()) {
    offline_under(&[], body);
}

/// The same, as a user who is not root. Without root's powers, root cannot nest one sandbox in another.
pub(super) fn offline_as_a_user(body: impl FnOnce()) {
    offline_under(&["unshare", "--map-user=1000", "--map-group=1000"], body);
}

fn offline_under(launcher: &[&str], body: impl FnOnce()) {
    if env::var_os(IS_INSIDE).is_some() {
        return body();
    }
    let programs =
        env::var_os(PROGRAMS).unwrap_or_else(|| panic!("set {PROGRAMS}, as .ci/run does"));
    let inside = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c"])
        .args([r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#, "sh"])
        .args(launcher)
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .envs([
            ("PATH", env::var_os("PATH").unwrap()),
            (PROGRAMS, programs),
            (IS_INSIDE, "1".into()),
        ])
        // Codex refuses to put its sandbox's programs in a home below /tmp.
        .env("TMPDIR", "/var/tmp")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&[inside.stdout, inside.stderr].concat()).into_owned();
    assert!(inside.status.success() && report.contains("1 passed"), "{report}");
}

impl Bench {
    /// `config` goes on from the keys of the agent.
    pub(super) fn new(kind: &str, config: &str, replies: Vec<Reply>) -> Self {
        Self::launched_with(&[], (kind, kind), config, replies)
    }

    /// The agent's `command` sets these variables too.
    pub(super) fn launched_with(
        variables: &[&str],
        (kind, program): (&str, &str),
        config: &str,
        replies: Vec<Reply>,
    ) -> Self {
        let devices = fs::read_to_string("/proc/net/dev").unwrap();
        let names: Vec<_> =
            devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
        assert_eq!(names, ["lo"], "a real program runs only with no way out");

        let (scratch, model) = (Scratch::new(), Model::replying(replies));
        let home = |name: &str| scratch.home().with_file_name(name);
        [".codex", ".gemini", "tmp"]
            .map(home)
            .iter()
            .for_each(|folder| fs::create_dir(folder).unwrap());
        fs::write(home(".codex/config.toml"), codex_settings(&model)).unwrap();
        fs::write(home(".gemini/settings.json"), gemini_settings().to_string()).unwrap();
        // With no install script run, `.bin/claude` is only a stub.
        let machine = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let claude = format!("../@anthropic-ai/claude-code-linux-{machine}/claude");
        let program = format!(
            "{}/{}",
            env::var(PROGRAMS).unwrap(),
            if program == "claude" { &claude } else { program }
        );
        let urls = ["GOOGLE_GEMINI_BASE_URL", "ANTHROPIC_BASE_URL"]
            .map(|name| format!("{name}={}", model.address));
        let is_confined = config.contains("sandbox = true");
        let temporary =
            format!("TMPDIR={}", if is_confined { "/tmp".into() } else { home("tmp") }.display());
        let fixed = [
            "env",
            "MOCK_KEY=dummy",
            "GEMINI_API_KEY=dummy",
            "ANTHROPIC_API_KEY=dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
            "DISABLE_AUTOUPDATER=1",
        ];
        let command =
            json!([&fixed[..], &[&urls[0], &urls[1], &temporary], variables, &[&program]].concat());
        scratch.configure(format!(
            "watchdog.interval = '200ms'\ndispatch.stop_grace = '2s'\n\
             [agents.real]\nkind = '{kind}'\ncommand = {command}\n{config}"
        ));
        Self { scratch, model }
    }

    pub(super) fn add(&self, flags: &[&str]) -> String {
        self.scratch.add(&[&["--prompt", TASK, "--agent", "real"], flags].concat())
    }

    /// The task, once its runs have ended so and it has come to rest.
    #[track_caller]
    pub(super) fn perform(&self, flags: &[&str], runs: &[&str]) -> Value {
        let id = self.add(flags);
        self.scratch.run(&["wait", &id]);
        let task = self.scratch.task(&id);
        assert_eq!(
            column(&task["runs"], "status"),
            runs,
            "{task:#}\n{}",
            self.scratch.ok(&["logs", &id])
        );
        task
    }

    /// The task's one run has met a limit, and the task waits for its account at no cost.
    #[track_caller]
    pub(super) fn await_parking(&self, id: &str) {
        eventually("the run ends", || self.scratch.task(id)["runs"][0]["failure"].is_object());
        let (task, why) = (self.scratch.task(id), self.scratch.json(&["why", id]));
        assert_eq!(column(&task["runs"], "failure").len(), 1, "{task:#}");
        assert_eq!(task["runs"][0]["failure"]["kind"], "rate_limited", "{task:#}");
        assert_eq!((&task["status"], &why["cause"]["kind"]), (&json!("todo"), &json!("parked")));
    }

    /// The task's one run has failed in this way, and no other task of the agent is held back.
    #[track_caller]
    pub(super) fn expect_to_fail_alone(&self, kind: &str) {
        let task = self.perform(&[], &["failed"]);
        assert_eq!(task["reason"]["kind"], kind, "{task:#}");
        assert!(self.scratch.json(&["status"])["agents"][0]["held_back"].is_null());
    }

    /// Its account is parked, a person is told, and its team goes on.
    pub(super) fn expect_no_credit(kind: &str, config: &str, refusal: Reply) {
        let team = "[agents.spare]\nkind = 'command'\ncommand = ['cat']\n[teams.dev]\nmembers = ['real', 'spare']\nrouter = 'ordered'\n\
                    [notify]\non = ['blocked']\ncommand = ['sh', '-c', 'cat >> ../work/told']";
        let bench = Self::new(kind, &format!("{config}\n{team}"), vec![refusal]);
        let task = bench.scratch.json(&["run", "--prompt", TASK, "--team", "dev"]);
        assert_eq!(column(&task["runs"], "agent"), ["real", "spare"]);
        assert_eq!(task["runs"][0]["failure"]["kind"], "no_credit", "{task:#}");
        eventually("a person is told", || bench.scratch.read("told").contains("has no credit"));
    }

    /// Waits for the task's open question, and gives it.
    #[track_caller]
    pub(super) fn await_question(&self, task: &str) -> Value {
        let mut open = Value::Null;
        eventually("it asks", || {
            let status = self.scratch.task(task)["status"].clone();
            assert!(
                status != "done" && status != "blocked",
                "{}",
                self.scratch.ok(&["logs", task])
            );
            open = self.scratch.json(&["list", "--parent", task, "--status", "review"])[0].clone();
            open.is_object()
        });
        open
    }

    /// A failed check goes back to the same session, and each run is charged its own tokens.
    pub(super) fn expect_work_in_two_runs(&self) {
        let check = "grep -q green fence || { echo \"it is $(cat fence)\"; false; }";
        let task = self.perform(&["--check", check], &["failed", "succeeded"]);
        assert_eq!(task["output"], "Green now.");
        let sessions = column(&task["runs"], "session");
        assert!(sessions[0].is_string() && sessions[0] == sessions[1], "{task:#}");
        for usage in column(&task["runs"], "usage") {
            assert_eq!(
                [&usage["input_tokens"], &usage["cached_tokens"], &usage["output_tokens"]],
                [160, 40, 20]
            );
        }
        let resumed = &self.model.requests()[2];
        assert!(
            [TASK, "Red now.", "it is red"].iter().all(|words| resumed.contains(words)),
            "{resumed}"
        );
        assert!(!self.scratch.path("../escaped").exists());
        self.scratch
            .run(&["logs", "1"])
            .prints(", resumed\n")
            .prints("fence")
            .prints("\nGreen now.\n");
    }

    /// The model stalls after one tool call, and then answers.
    pub(super) fn expect_a_stall_to_be_resumed(&self) {
        let task = self.perform(&["--stuck-after", "8s"], &["superseded", "succeeded"]);
        let sessions = column(&task["runs"], "session");
        assert!(sessions[0].is_string() && sessions[0] == sessions[1], "{task:#}");
        let resumed = self.model.requests().pop().unwrap();
        assert!(resumed.contains("primer") && resumed.contains("no progress"), "{resumed}");
        let is_ours = |pid: &rustix::process::Pid| {
            fs::read_link(format!("/proc/{}/exe", pid.as_raw_nonzero()))
                .map_or(true, |exe| exe.ends_with("dogwatch"))
        };
        assert!(self.scratch.processes().iter().all(is_ours), "part of the agent has survived");
    }

    pub(super) fn expect_to_route(kind: &str, config: &str) {
        let team = "[agents.a]\nkind = 'command'\ncommand = ['cat']\n[agents.b]\nkind = 'command'\ncommand = ['cat']\n\
                    [teams.dev]\nmembers = ['a', 'b']\nrouter = { agent = 'real' }";
        let bench = Self::new(
            kind,
            &format!("{config}\n{team}"),
            vec![Reply::Say(r#"{"agent": "b", "reason": "calm"}"#)],
        );
        let task = bench.scratch.json(&["run", "--prompt", TASK, "--team", "dev"]);
        assert_eq!([&task["agent"], &task["pick_reason"]], ["b", "calm"]);
    }
}

impl Drop for Bench {
    #[expect(clippy::print_stderr, reason = "a failed test shows what the agent asked and said")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            let ends = self.model.requests().into_iter().map(|body| {
                let body: Value = serde_json::from_str(&body).unwrap_or_default();
                let last = ["messages", "input", "contents"]
                    .iter()
                    .find_map(|name| body[name].as_array()?.last());
                format!(
                    "{} tools, and last {:.400}",
                    body["tools"].as_array().map_or(0, Vec::len),
                    json!(last).to_string()
                )
            });
            eprintln!(
                "requests: {:#?}\n{}",
                Vec::from_iter(ends),
                self.scratch.run(&["logs", "--all"]).stdout
            );
        }
    }
}

fn codex_settings(model: &Model) -> String {
    format!(
        "model = 'mock'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\n\
         analytics.enabled = false\nfeedback.enabled = false\n\
         [model_providers.mock]\nname = 'mock'\nbase_url = '{}/v1'\nenv_key = 'MOCK_KEY'\nwire_api = 'responses'",
        model.address
    )
}

fn gemini_settings() -> Value {
    json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false},
        "telemetry": {"enabled": false},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
    })
}
