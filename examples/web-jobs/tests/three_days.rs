//! Three days of the example's jobs, on a manual clock.

#[path = "../src/main.rs"]
#[allow(dead_code)]
mod jobs;

use std::sync::mpsc;

use dispatcher::TestBed;
use jobs::{App, DAY, WELCOME, handlers, mail, schedule};

#[tokio::test]
async fn mail_keeps_its_limits_and_its_times_through_a_deploy() {
    let (folder, (sender, outbox)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let mut bed = TestBed::new(folder.path().join("ledger.redb"), move |builder| {
        let sender = sender.clone();
        let send = move |to: &str, text: &str| sender.send(format!("{to}: {text}")).unwrap();
        builder.handlers(handlers(App(Box::new(send))))
    })
    .unwrap();
    let sent = || {
        let mut mails: Vec<String> = outbox.try_iter().collect();
        mails.sort();
        mails
    };
    schedule(bed.dispatcher()).await.unwrap();
    bed.dispatcher().enqueue(WELCOME.call(&"ada".into()).unwrap()).await.unwrap();
    for text in ["1", "2", "3"] {
        bed.dispatcher().enqueue(mail("bob", text).unwrap()).await.unwrap();
    }

    bed.settle().await.unwrap();
    assert_eq!(sent(), ["ada: Welcome!", "bob: 1", "bob: 2"]);
    bed.advance(DAY / 24).await.unwrap();
    assert_eq!(sent(), ["bob: 3"]);

    bed.restart().await.unwrap();
    bed.advance(3 * DAY - DAY / 12).await.unwrap();
    assert_eq!(sent(), ["ops: The nightly report"; 3]);
    bed.advance(DAY / 24).await.unwrap();
    assert_eq!(sent(), ["ada: How is it going?"]);
}

#[test]
fn it_has_under_eighty_lines() {
    assert!(include_str!("../src/main.rs").lines().count() < 80);
}
