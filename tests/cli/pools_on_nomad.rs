//! What can be seen of a pool on Nomad with no Nomad. `tests/cluster` has the rest.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::tcp::next_post;
use crate::support::{Scratch, eventually};

/// The listener stands for a Nomad that takes requests and never answers.
fn clustered(more: &str) -> (Scratch, TcpListener) {
    let nomad = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!(
        "[http]\nlisten = {}\n[pools.here]\nslots = 1\n\
         [pools.big]\nruntime = 'nomad'\nslots = 9\naddress = 'http://{}'\n{more}",
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
        nomad.local_addr().unwrap(),
    );
    (Scratch::with_config(&config), nomad)
}

/// The head and the job of the next registration.
fn registered(nomad: &TcpListener) -> (String, Value) {
    let (_, head, body) = next_post(nomad);
    (head, body["Job"].clone())
}

#[test]
fn every_key_reaches_the_job() {
    let (scratch, nomad) = clustered(
        r#"token_file = "../secret"
        namespace = "night"
        region = "north"
        node_pool = "large"
        daemon_url = "https://tasks.example.com/dogwatch/"
        driver = "docker"
        image = "tools:1"
        driver_config = { volumes = ["/srv:/srv"] }
        program = "/opt/dogwatch"
        user = "builder"
        resources = { cpu = 2000, memory = "4GiB", disk = 500 }
        constraints = [{ attribute = "${attr.cpu.arch}", value = "arm64" }]
        "#,
    );
    std::fs::write(scratch.home().join("../secret"), "\u{feff}abc-123\r\n").unwrap();
    let id = scratch.add(&["--pool", "big", "--cwd", "/only/on/the/nodes", "--", "make"]);

    scratch.run(&["add", "--pool", "here", "--cwd", "/only/on/the/nodes", "--", "make"]).exits(2);

    let (head, job) = registered(&nomad);
    assert!(head.starts_with("POST /v1/jobs?namespace=night&region=north "), "{head}");
    assert!(head.contains("x-nomad-token: abc-123\r\n"), "{head}");
    let (group, task) = (&job["TaskGroups"][0], &job["TaskGroups"][0]["Tasks"][0]);
    let seen = json!([
        job["NodePool"],
        group["Constraints"],
        group["EphemeralDisk"],
        task["Driver"],
        task["User"],
        task["Resources"],
        task["Config"],
        task["Env"]["DOGWATCH_URL"],
    ]);
    let expected = json!([
        "large", [{"LTarget": "${attr.cpu.arch}", "Operand": "=", "RTarget": "arm64"}],
        {"SizeMB": 500}, "docker", "builder", {"CPU": 2000, "MemoryMB": 4096},
        {"command": "/opt/dogwatch", "args": ["--relay-dogwatch-run"], "image": "tools:1", "volumes": ["/srv:/srv"]},
        "https://tasks.example.com/dogwatch",
    ]);
    assert_eq!(seen, expected);
    assert!(scratch.ok(&["why", &id]).contains("is starting"));
    let remote = scratch.sign_in();
    assert_eq!(remote.ask_with("GET /healthz", "Host: tasks.example.com\r\n", "").status, 200);

    scratch.run(&["declare-dead", &id]).exits(1).notes("no run that is out of reach");
    scratch.run(&["declare-dead", "--node", "nine"]).exits(1).notes("`nine`");
    scratch.ok(&["cancel", &id]);
    eventually("its run is dead", || scratch.task(&id)["runs"][0]["live"] == false);
}

#[test]
fn a_pool_that_could_not_work_is_refused_with_its_reason() {
    let scratch = Scratch::new();
    let nomad = "[http]\nlisten = 1\n[pools.big]\nslots = 1\nruntime = 'nomad'\n";
    for (config, message) in [
        (
            "[pools.big]\nslots = 1\nlease = '1m'".into(),
            "3:9: this key needs `runtime = \"nomad\"`",
        ),
        (nomad.replace("'nomad'", "'Nomad'"), "did you mean `nomad`?"),
        (nomad.replace("big", "merge"), "5:11: merges need this machine's worktrees"),
        (format!("{nomad}image = 'tools'"), "6:9: an `image` needs a `driver`"),
        (format!("{nomad}resources = {{ memory = '1KiB' }}"), "expected at least 10MiB"),
        (format!("{nomad}lease = '20ms'"), "6:9: a lease is at least 5s"),
        (format!("{nomad}program = ''"), "6:11: this cannot be empty"),
        (format!("{nomad}client_key = 'key.pem'"), "needs its `client_cert`"),
        (format!("{nomad}pass_env = 'KEY'"), "a list of variables' names"),
        (nomad.replace("listen = 1", ""), "set `listen` under [http]"),
        (nomad.replace("listen = 1", "listen = 0"), "a port that stays the same"),
    ] {
        scratch.configure(config);
        scratch.run(&["serve"]).exits(2).notes(message);
    }
    for (keys, message) in [
        (
            "daemon_url = 'tasks.example.com'",
            "pool `big`: `daemon_url` must be an http or https URL",
        ),
        ("ca_cert = 'config.toml'", "config.toml`: it holds no PEM certificate"),
        ("token_file = 'missing'", "missing`: No such file"),
    ] {
        clustered(keys).0.run(&["serve"]).exits(2).notes(message);
    }
}

#[test]
fn doctor_names_a_pool_whose_nomad_is_out_of_reach() {
    let (scratch, nomad) = clustered("");
    drop(nomad);
    scratch
        .run(&["doctor"])
        .exits(1)
        .prints("FAULT pool big: cannot reach Nomad at http://127.0.0.1:");
}

#[test]
fn a_worktree_is_refused_for_a_task_or_step_on_the_cluster() {
    let (scratch, _nomad) = clustered("");
    scratch.make_repository();
    scratch.write("flow.yaml", "name: f\nsteps:\n  - id: far\n    run: make\n    pool: big\n");
    for add in [
        &["add", "--worktree", "--pool", "big", "--", "make"][..],
        &["add", "--worktree", "--workflow", "flow.yaml"],
        &["schedule", "add", "nightly", "0 3 * * *", "--worktree", "--workflow", "flow.yaml"],
    ] {
        scratch.run(add).exits(1).notes("pool `big` runs on other machines, and a worktree");
    }
    assert_eq!(scratch.json(&["list"]), json!([]));
}

#[test]
fn a_token_read_off_the_cluster_gets_no_variable_that_its_run_was_not_given() {
    let (scratch, nomad) = clustered("");
    let address = nomad.local_addr().unwrap();
    let config = std::fs::read_to_string(scratch.home().join("config.toml")).unwrap();
    scratch.configure(format!(
        "{config}[pools.open]\nruntime = 'nomad'\nslots = 1\naddress = 'http://{address}'\npass_env = true"
    ));
    let parent = scratch.shell("SECRET=hunter2 dogwatch add --pool big -- make").exits(0).stdout;
    let next_token = || {
        let job = registered(&nomad).1;
        job["TaskGroups"][0]["Tasks"][0]["Env"]["DOGWATCH_RUN_TOKEN"].as_str().unwrap().to_owned()
    };
    let (token, remote) = (next_token(), scratch.sign_in());
    let child = format!(r#"{{"work": {{"shell": "env"}}, "pool": "open", "parent": {parent}}}"#);
    assert_eq!(remote.ask_as(&token, "POST /v1/tasks", &child).status, 201);

    let ask = r#"{"ask": {"process": "p", "allocation": "a", "node": "n", "options": ["cwd", "cwd_is_implied", "shell"]}}"#;
    for token in [next_token(), token] {
        let orders = remote.ask_as(&token, "POST /v1/run/relay", ask).body;
        assert!(orders.contains("DOGWATCH_TASK") && !orders.contains("hunter2"), "{orders}");
    }
}

#[test]
fn a_token_read_off_the_cluster_runs_nothing_on_this_machine() {
    let (scratch, nomad) = clustered("");
    let id = scratch.add(&["--pool", "big", "--", "make"]);
    let variables = registered(&nomad).1["TaskGroups"][0]["Tasks"][0]["Env"].clone();
    scratch.write("flow.yaml", "name: f\nsteps:\n  - id: near\n    run: make\n    pool: here\n");
    let from_the_node = |line: &str| {
        scratch.shell(&format!(
            "unset DOGWATCH_HOME; export DOGWATCH_TASK={id} DOGWATCH_URL={} DOGWATCH_RUN_TOKEN={}; {line}",
            variables["DOGWATCH_URL"], variables["DOGWATCH_RUN_TOKEN"],
        ))
    };
    let add = "dogwatch add --parent $DOGWATCH_TASK";
    for flags in ["--pool here -- true", "--workflow flow.yaml"] {
        from_the_node(&format!("{add} {flags}")).exits(1).notes("cannot add tasks to pool `here`");
    }
    scratch.write("large.txt", format!("{}\n", "x".repeat(100_000)).repeat(340));
    from_the_node(&format!("{add} --batch large.txt")).exits(2).notes("the limit is 32 MiB");
    from_the_node("dogwatch list").exits(1).notes("this token reaches only");

    let child = from_the_node(&format!("{add} -- true")).exits(0).stdout;
    assert_eq!(scratch.task(child.trim())["pool"], "big");
    let claim = format!("dogwatch claim $({add} --external way-out)");
    from_the_node(&claim).exits(1).notes("a run on a cluster cannot claim");
    from_the_node(&format!("dogwatch wait --timeout 1ms {child}")).exits(124);
}
