//! What a task gets from where it was submitted, and when a schedule is due.

use super::bash;
use crate::support::{Scratch, column, eventually, until_exists};

const LIMITS: &str = "echo $(nice) $(nproc) $(ulimit -n) $(ulimit -Hf)";

#[test]
fn python_that_prints_into_a_pipe_is_not_taken_for_stuck() {
    let scratch = Scratch::with_config("watchdog = { interval = '100ms', max_recoveries = 0 }");
    let program = "import time\nfor n in range(10):\n  print(n)\n  time.sleep(0.4)";
    let ran = scratch.run(&["run", "--stuck-after", "2s", "--", "python3", "-c", program]);
    assert_eq!(ran.exits(0).stdout.lines().count(), 10);
}

#[test]
fn a_task_gets_its_submitters_limits_and_not_those_of_whoever_started_the_daemon() {
    let scratch = Scratch::new();
    let limited = |command: &str| {
        let line = format!("ulimit -n 200 -f 1000000; nice -n 7 taskset -c 0 {command}");
        bash(&scratch, &line).exits(0).stdout
    };
    let (direct, through) =
        (format!("bash -c '{LIMITS}'"), format!("dogwatch run --shell '{LIMITS}; :'"));
    let waiting = limited(&format!("dogwatch add --shell '{}'", until_exists("go")));
    let follower = scratch.spawn(&["wait", waiting.trim()]);
    scratch.await_status(waiting.trim(), "in_progress");

    assert_eq!(bash(&scratch, &through).exits(0).stdout, bash(&scratch, &direct).stdout);
    assert_eq!(limited(&through), limited(&direct));

    scratch.write("go", "");
    follower.finish().exits(0);
    assert_eq!(column(&scratch.task(waiting.trim())["runs"], "status"), ["succeeded"]);
}

#[test]
fn a_slots_variable_stays_with_the_slot() {
    let scratch = Scratch::with_config("pools.gpu = { slots = ['3'], env = 'GPU' }");
    let inner = "dogwatch run --shell 'echo \"[$GPU]\"'";
    let line = format!("echo $GPU; {inner}; GPU=5 {inner}; {inner} --env GPU=$GPU");
    assert_eq!(scratch.ok(&["run", "--pool", "gpu", "--shell", &line]), "3\n[]\n[5]\n[3]\n");
}

#[test]
fn a_day_field_that_starts_with_a_star_narrows_the_other() {
    let scratch = Scratch::new();
    let next = |name: &str, cron: &str| {
        let added = scratch.json(&["schedule", "add", name, cron, "--tz", "UTC", "--", "true"]);
        let at = added["next"].as_str().unwrap();
        at.parse::<jiff::Timestamp>().unwrap().to_zoned_datetime(jiff::tz::TimeZone::UTC)
    };
    for (name, weekday) in [("mon", 1), ("thu", 4), ("sat", 6)] {
        let due = next(name, &format!("0 0 */2 * {name}"));
        assert_eq!((due.weekday().to_monday_one_offset(), due.day() % 2), (weekday, 1));
    }
}

#[test]
fn a_schedule_follows_its_folder_as_the_user_had_it() {
    let scratch = Scratch::new();
    let add = "dogwatch schedule add tick '* * * * * *' --tz UTC --shell 'cat release > ../ran'";
    let line = format!(
        "mkdir old new; echo 1 > old/release; echo 2 > new/release; ln -s old current; cd current; {add}"
    );
    bash(&scratch, &line).exits(0);
    bash(&scratch, "ln -s new next; mv -T next current").exits(0);
    eventually("the new release has run", || scratch.read("ran") == "2\n");
}
