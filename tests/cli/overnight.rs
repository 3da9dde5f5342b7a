//! A night's work on one repository, scaled down, and the morning after.

use serde_json::Value;

use crate::support::{COMMIT, Scratch, column, eventually};

/// Speaks as Codex does. What it does is in its prompt, and it notes each start.
const AGENT: &str = r#"
name=$1 prompt=$(cat) resumed=
case "$*" in *' resume '*) resumed=' resumed' ;; esac
echo "$DOGWATCH_TASK $name$resumed" >> "$NIGHT/starts"
printf '%s' "$prompt" > "$NIGHT/told.$DOGWATCH_TASK"
echo "{\"type\":\"thread.started\",\"thread_id\":\"$name-$DOGWATCH_TASK\"}"
if [ "$name" = first ] && [ -e "$NIGHT/limit" ]; then
    echo '{"type":"turn.failed","error":{"message":"You have hit your usage limit. Try again in 4 hours."}}'
    exit 1
fi
case $prompt in
    *'Hang'*) [ -n "$resumed" ] || sleep 600 ;;
    *'Use up the quota'*) touch "$NIGHT/limit" ;;
    *'Outlast the daemon'*)
        until [ -e "$NIGHT/restarted" ]; do dogwatch heartbeat; sleep 0.2; done ;;
    *'Rename the project'*) echo "name $DOGWATCH_TASK" > name ;;
    *'Break a test for good'*) touch broken hopeless ;;
    *'Break a test'*) touch broken ;;
    *'broken is there'*) [ -e hopeless ] || rm broken ;;
esac
echo done > "change-$DOGWATCH_TASK"
echo '{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Done."}}'
echo '{"type":"turn.completed","usage":{"input_tokens":100,"cached_input_tokens":0,"output_tokens":10}}'
"#;

const CHECK: &str = "if [ -e broken ]; then echo 'broken is there'; exit 1; fi";

fn evening() -> Scratch {
    let scratch = Scratch::new();
    let agent = scratch.path("agent.sh");
    let agent = |name| format!("{{ kind = 'codex', command = ['sh', {agent:?}, '{name}'] }}");
    scratch.configure(format!(
        "watchdog.interval = '100ms'
         agents = {{ first = {}, second = {} }}
         teams.dev = {{ members = ['first', 'second'], router = 'ordered' }}",
        agent("first"),
        agent("second"),
    ));
    scratch.write("agent.sh", AGENT);
    let files = "git init -qb main project && cd project && echo old | tee name notes && git add .";
    scratch.shell(&format!("{files} && {COMMIT} -m First && echo mine > notes")).exits(0);
    scratch
}

fn queue(scratch: &Scratch, prompt: &str, more: &[&str]) -> String {
    let night = format!("NIGHT={}", scratch.path("").display());
    let place = ["--worktree", "--review", "--cwd", "project", "--env", &night];
    scratch.add(&[&place, &["--check", CHECK, "--prompt", prompt][..], more].concat())
}

fn starts_of(scratch: &Scratch, task: &str) -> Vec<String> {
    let starts = scratch.read("starts");
    starts
        .lines()
        .filter_map(|line| line.strip_prefix(&format!("{task} ")))
        .map(Into::into)
        .collect()
}

#[test]
fn by_morning_each_change_waits_for_review_or_says_why_not_and_merging_blocks_only_the_conflict() {
    let scratch = evening();
    let (team, second) = (["--team", "dev"], ["--agent", "second"]);
    let outlasting = queue(&scratch, "Outlast the daemon", &team);
    let hanging = queue(&scratch, "Hang", &["--agent", "second", "--stuck-after", "3s"]);
    let mended = queue(&scratch, "Break a test", &second);
    let hopeless = queue(&scratch, "Break a test for good", &second);
    let renames =
        ["once", "again"].map(|how| queue(&scratch, &format!("Rename the project {how}"), &second));
    let last_before_the_limit = queue(&scratch, "Use up the quota", &team);
    scratch.await_status(&last_before_the_limit, "review");
    let handed_over = queue(&scratch, "Tidy up", &team);
    eventually("the account is parked", || {
        scratch.json(&["status"])["agents"][0]["held_back"]["kind"] == "parked"
    });

    scratch.kill_daemon();
    let after_the_crash = queue(&scratch, "Tidy up more", &team);
    scratch.write("restarted", "");
    scratch.run(&["wait", "--all"]).exits(1);

    assert_eq!(starts_of(&scratch, &outlasting), ["first"]);
    assert_eq!(starts_of(&scratch, &hanging)[..2], ["second", "second resumed"]);
    assert_eq!(starts_of(&scratch, &mended), ["second", "second resumed"]);
    assert_eq!(starts_of(&scratch, &handed_over), ["first", "second"]);
    assert!(scratch.read(&format!("told.{handed_over}")).contains("Tidy up"));
    assert_eq!(starts_of(&scratch, &after_the_crash), ["second"]);
    let blocked = scratch.json(&["list", "--status", "blocked"]);
    assert_eq!(column(&blocked, "id"), [hopeless.parse::<u64>().unwrap()]);
    scratch.run(&["why", &hopeless]).prints("broken is there");
    let in_review = column(&scratch.json(&["list", "--status", "review"]), "id");
    let in_review: Vec<_> = in_review.iter().map(Value::to_string).collect();
    assert_eq!(in_review.len(), 8);
    for task in &in_review {
        scratch.run(&["diff", task]).exits(0).prints(&format!("+++ b/change-{task}"));
    }
    scratch.run(&["show", &outlasting]).prints("100 in, 10 out");

    let merging = scratch.shell(&format!("dogwatch approve --merge {}", in_review.join(" ")));

    merging.exits(1).prints("conflicts with `main` in `name`");
    assert_eq!(scratch.task(&renames[1])["reason"]["kind"], "merge_failed");
    let git = |line: &str| scratch.shell(&format!("cd project && {line}")).exits(0).stdout;
    assert_eq!(git("ls change-* | wc -l; cat name"), format!("7\nname {}\n", renames[0]));
    assert_eq!(git("git status -s; cat notes"), " M notes\nmine\n");
    let conflicted = scratch.home().join("worktrees").join(&renames[1]);
    assert_eq!(
        git(&format!("cd {conflicted:?} && git status -sb")),
        format!("## dogwatch/{}\n", renames[1])
    );
    assert_eq!(scratch.json(&["clean"])["worktrees"]["removed"].as_array().unwrap().len(), 7);
}
