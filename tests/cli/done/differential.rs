//! Small scripts, each run directly and through `dogwatch run`. Their files, standard output,
//! standard error and success must be the same.

use std::collections::BTreeMap;
use std::fs;

use super::bash;
use crate::support::Scratch;

/// Cases are separated by `%%`. One that starts with `#<` reads what the rest of that line prints,
/// and one that starts with `#<file` reads that from a file.
const CASES: &str = include_str!("differential.txt");

/// Runs a case, and then `cat`, which shows how much input was left.
const HARNESS: &str = r#"
cd "$FOLDER"
go() { "$@" > ../"$FOLDER".out 2> ../"$FOLDER".err; echo $(($? == 0)) > succeeded; cat > unread; }
case $INPUT in
  '') go "$@" < /dev/null ;;
  file*) eval "${INPUT#file}" > input; go "$@" < input ;;
  *) eval "$INPUT" > input; cat input | { sleep 0.05; go "$@"; } ;;
esac
"#;

#[test]
fn a_script_does_the_same_through_run_as_it_does_directly() {
    let (scratch, cases) = (Scratch::new(), Vec::from_iter(CASES.split("\n%%\n")));
    assert!(cases.len() >= 60);
    scratch.write("harness", HARNESS);
    for (number, case) in cases.into_iter().enumerate() {
        let (input, script) =
            case.strip_prefix("#<").and_then(|rest| rest.split_once('\n')).unwrap_or(("", case));
        scratch.write("script", script.trim_end());
        scratch.write("given", input);
        let outcome = |side: &str, command: &str| {
            let folder = format!("{side}-{number}");
            // `cat` ends only once every background job has closed descriptor 9.
            let line = format!(
                "mkdir {folder}; FOLDER={folder} INPUT=$(< given) bash harness {command} \"$(< script)\" {}",
                if side == "direct" { "9>&1 | cat" } else { "" }
            );
            bash(&scratch, &line).exits(0);
            files_and_streams(&scratch, &folder)
        };
        // Under `nohup`, the test itself ignores signals that a run does not.
        let (direct, through) = (
            outcome("direct", "env --default-signal bash -c"),
            outcome("through", "dogwatch run --shell"),
        );
        for name in direct.keys().chain(through.keys()) {
            let shown = |side: &BTreeMap<String, Vec<u8>>| {
                side.get(name).map(|it| it[..it.len().min(400)].escape_ascii().to_string())
            };
            assert!(
                direct.get(name) == through.get(name),
                "{name} of:\n{case}\n{:?}\n{:?}",
                shown(&direct),
                shown(&through)
            );
        }
    }
}

fn files_and_streams(scratch: &Scratch, folder: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(scratch.path(folder)).unwrap().map(Result::unwrap);
    let mut found: BTreeMap<_, _> = entries
        .map(|entry| {
            (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap_or_default())
        })
        .collect();
    let stream = |extension| fs::read(scratch.path(format!("{folder}.{extension}"))).unwrap();
    let errors = stream("err");
    let lines = errors.split_inclusive(|byte| *byte == b'\n');
    let its_own = lines.filter(|line| !line.starts_with(b"dogwatch: task "));
    found.insert("standard error".into(), its_own.flatten().copied().collect());
    found.insert("standard output".into(), stream("out"));
    found
}
