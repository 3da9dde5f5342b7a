//! However Nomad comes to start a run's job again, the copy does no work.

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::site::Site;

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_job_that_is_registered_again_under_another_id_starts_nothing() {
    let site = Site::new("");
    let (admin, gate) = (site.cluster.admin(), site.witness.gate("work"));
    let task = site.add_work("work");
    site.witness.await_start("work", 1);
    let scope = format!("namespace={}", site.access.namespace);
    let mut job = admin.get(&format!("job/{}?{scope}", site.jobs()[0]));
    let mut run_a_copy = |id: &str| {
        job["ID"] = id.into();
        admin.put("jobs", json!({"Job": job}));
        site.witness.without_overlap_until("the copy ends", || {
            site.cluster.allocations(&site.access, id)[0]["ClientStatus"] == "complete"
        });
        site.cluster.purge(&site.access, id);
    };

    run_a_copy("beside-it");
    site.await_event(&task, "start_refused");
    assert!(site.witness.is_alive("work"));
    gate.open();
    site.ok(&["wait", &task]);
    run_a_copy("after-it");

    assert_eq!(site.witness.attempts("work"), [1]);
    assert_eq!(site.of_runs(&task, "status"), ["succeeded"]);
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_relay_that_nomad_restarts_starts_nothing_and_the_retry_is_a_new_run() {
    let site = Site::new("");
    let gate = site.witness.gate("work");
    let task = site.add_work("work");
    site.witness.await_start("work", 1);

    kill_process(site.only_relay(), Signal::KILL).unwrap();
    site.await_event(&task, "start_refused");
    site.witness.await_start("work", 2);
    gate.open();

    site.ok(&["wait", &task]);
    site.witness.expect_no_overlap();
    assert_eq!(site.witness.attempts("work"), [1, 2]);
    assert_eq!(site.of_runs(&task, "status"), ["lost", "succeeded"]);
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_run_whose_job_is_purged_behind_the_daemons_back_is_dead_before_its_retry() {
    let site = Site::new("");
    let gate = site.witness.gate("work");
    let task = site.add_work("work");
    site.witness.await_start("work", 1);
    site.await_nomad_seeing(1);
    let job = site.jobs().remove(0);

    site.cluster.purge(&site.access, &job);
    site.witness.await_start("work", 2);
    gate.open();

    site.ok(&["wait", &task]);
    site.witness.expect_no_overlap();
    assert_eq!(site.of_runs(&task, "status"), ["lost", "succeeded"]);
    site.await_tidiness();
}
