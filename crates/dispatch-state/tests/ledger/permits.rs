//! The start permit of a remote run.

use dispatch_state::*;

use crate::rig::*;

fn remote_run(rig: &mut Rig) -> Run {
    let task = rig.add(command());
    rig.write(move |txn| txn.claim(task, Claim::new().remote(true)))
}

fn ask(rig: &mut Rig, run: &Run, process: &'static str) -> bool {
    let token = run.token;
    rig.write(move |txn| txn.take_permit(token, Holder::new(process, "copy", "node")))
}

#[test]
fn permit_is_the_first_askers_for_good() {
    let mut rig = Rig::new();
    let run = remote_run(&mut rig);
    assert!(ask(&mut rig, &run, "first"));
    rig.reopen();

    assert_eq!([ask(&mut rig, &run, "second"), ask(&mut rig, &run, "first")], [false, true]);
    let holder = rig.write(move |txn| txn.withhold_permit(run.id));
    assert_eq!(holder.map(|holder| holder.process), Some("first".into()));
    assert_eq!(rig.history(run.task)[2..], ["run_placed", "start_refused"]);
}

#[test]
fn no_permit_is_given_once_it_is_withheld_or_the_run_is_fenced() {
    let mut rig = Rig::new();
    let [withheld, fenced, granted] = [(); 3].map(|()| remote_run(&mut rig));
    assert_eq!(rig.write(move |txn| txn.withhold_permit(withheld.id)), None);
    assert!(ask(&mut rig, &granted, "first"));
    rig.write(move |txn| txn.lose(fenced.id).and(txn.lose(granted.id)));
    let local = rig.add(command());
    let local = rig.claim(local);

    for run in [withheld, fenced, granted, local] {
        assert!(!ask(&mut rig, &run, "first"), "{run:?}");
    }
}
