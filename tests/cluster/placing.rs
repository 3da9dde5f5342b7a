//! Runs that cannot start, and what the user is told.

use serde_json::json;

use crate::rig::{Access, Cluster, NODE_MEBIBYTES};
use crate::site::Site;
use crate::support::{Running, Scratch, eventually};

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_run_that_no_node_has_room_for_says_so_and_starts_once_one_has() {
    let site = Site::new(&format!(
        "resources = {{ cpu = 100, memory = '{}MiB', disk = '10MiB' }}\n\
         constraints = [{{ attribute = '${{node.unique.name}}', operator = '=', value = 'two' }}]",
        NODE_MEBIBYTES * 2 / 3
    ));
    let gate = site.witness.gate("first");
    let first = site.add_work("first");
    site.witness.await_start("first", 1);
    let [second, third] = ["second", "third"].map(|name| site.add_work(name));

    site.await_cause(&second, "no_room");
    site.run(&["why", &second]).prints("no node has room").prints("memory");
    site.await_cause(&third, "no_room");
    site.ok(&["cancel", &third]);
    gate.open();

    site.ok(&["wait", &first, &second]);
    assert_eq!(site.of_runs(&second, "node"), ["two"]);
    site.await_tidiness();
    assert_eq!(site.witness.finishes(), ["first", "second"]);
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_token_that_nomad_does_not_know_blocks_the_task_and_is_not_shown() {
    let (cluster, token) = (Cluster::shared(), "00000000-0000-4000-8000-00000000dead");
    let site = Site::with_access(cluster, Access { token: token.into(), ..cluster.access() }, "");
    let task = site.add_work("work");

    site.run(&["wait", &task]).exits(1);
    let why = site.run(&["why", &task]).prints("denies permission").prints("NOMAD_TOKEN");
    assert!(!(why.stdout + &site.ok(&["events"])).contains(token));
    assert_eq!(site.task(&task)["status"], "blocked");
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_job_that_nomad_finds_invalid_blocks_the_task_in_nomads_words() {
    let site = Site::new("constraints = [{ attribute = 'a', operator = 'regexp', value = '(' }]");
    let task = site.add_work("work");

    site.run(&["wait", &task]).exits(1);
    site.run(&["why", &task]).prints("Nomad refuses").prints("missing closing )");
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_node_without_the_pools_program_is_named_with_it() {
    let site = Site::new("program = '/nowhere/dogwatch'");
    let task = site.add_work("work");

    let failure = || site.task(&task)["runs"][0]["failure"]["message"].as_str().map(String::from);
    eventually("its first run fails", || failure().is_some());
    let message = failure().unwrap();
    assert!(message.contains("on node `") && message.contains("/nowhere/dogwatch"), "{message}");
    site.ok(&["cancel", &task]);
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_command_or_folder_that_the_node_lacks_blocks_the_task_at_once() {
    let site = Site::new("");
    let run = |rest: &[&str]| site.run(&[&["run", "--pool", "cluster"], rest].concat()).exits(1);

    run(&["--", "no-such-command"]).notes("no-such-command");
    run(&["--cwd", "/no/such/folder", "--", "true"]).notes("/no/such/folder");
    assert!(["1", "2"].iter().all(|task| site.of_runs(task, "status") == ["failed"]));
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn doctor_finds_what_would_stop_a_run_from_being_submitted() {
    let cluster = Cluster::shared();
    let access = cluster.access();
    let rules = format!(r#"namespace "{}" {{ policy = "read" }}"#, access.namespace);
    cluster.admin().put("acl/policy/reader", json!({"Name": "reader", "Rules": rules}));
    let reader =
        cluster.admin().put("acl/token", json!({"Type": "client", "Policies": ["reader"]}));
    let admin = cluster.admin().put("acl/token", json!({"Type": "management"}));
    let [reader, admin] = [&reader, &admin].map(|token| token["SecretID"].as_str().unwrap());

    let scratch = Scratch::with_config(
        "http.listen = '127.0.0.1:1'\npools.big = { runtime = 'nomad', slots = 1 }",
    )
    .without_autostart();
    let doctor = |variables: &[(&str, &str)]| {
        let mut command = scratch.command(&["doctor"]);
        command.envs(access.variables()).env("NOMAD_NAMESPACE", &access.namespace);
        Running::start(command.envs(variables.iter().copied())).finish()
    };
    doctor(&[]).prints("Nomad answers");
    doctor(&[("NOMAD_TLS_SERVER_NAME", "server.global.nomad")]).prints("Nomad answers");
    for (variables, cause) in [
        (&[("NOMAD_TLS_SERVER_NAME", "server.elsewhere.nomad")][..], "certificate"),
        (&[("NOMAD_TOKEN", reader)], "denies permission"),
        (&[("NOMAD_REGION", "nowhere")], "region"),
        (&[("NOMAD_TOKEN", admin), ("NOMAD_NAMESPACE", "nowhere")], "namespace"),
    ] {
        doctor(variables).exits(1).prints("FAULT pool big").prints(cause);
    }
    assert_eq!(cluster.jobs(&access), [""; 0]);
}
