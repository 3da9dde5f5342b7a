//! What reaches an embedder's subscriber. It has a process of its own, since subscribers are global.
#![allow(clippy::unwrap_used)]

use std::fs::File;

use dispatcher::{Call, DispatchState, Dispatcher, Failure};

#[tokio::test]
async fn each_run_of_a_handler_has_a_span_and_its_failure_is_logged() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    tracing_subscriber::fmt().with_writer(File::create(&log).unwrap()).init();
    let resize = async |_, (): ()| {
        logger::info!("opening");
        Err::<(), _>(Failure::failed("no such image"))
    };
    let state = DispatchState::open(folder.path().join("ledger.redb")).unwrap();
    let dispatcher = Dispatcher::builder(state).handler("resize", resize).start();

    let task = dispatcher.submit(Call::new("resize", &()).unwrap()).await.unwrap().id;
    dispatcher.wait(task).await.unwrap();
    dispatcher.shutdown().await;

    let log = std::fs::read_to_string(log).unwrap();
    assert!(
        log.contains(r#"run{task=1 run=1 attempt=1 title="resize"}: tracing: opening"#),
        "{log}"
    );
    assert!(log.contains("failed, and is blocked: no such image task=1"), "{log}");
}
