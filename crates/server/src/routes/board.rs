//! The board's files, which are built into the program.
//!
//! They hold nothing of any ledger, so anyone may fetch them. The page then signs in by itself.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::context::Api;

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../board/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "actions.js",
    "add-task.js",
    "address.js",
    "api.js",
    "as-shown.js",
    "base.css",
    "board-page.js",
    "board.css",
    "capacity.js",
    "card.js",
    "columns.js",
    "comments.js",
    "dialog.js",
    "diff.js",
    "dom.js",
    "facts.js",
    "filters.js",
    "focus.js",
    "format.js",
    "graph.js",
    "hunks.js",
    "icon.svg",
    "index.html",
    "keys.js",
    "lane.js",
    "live.js",
    "log.js",
    "main.js",
    "marks.js",
    "output.js",
    "pauses.js",
    "pen.js",
    "recorded.js",
    "report.js",
    "review.js",
    "schedules-page.js",
    "schedules.css",
    "screen.js",
    "selection.js",
    "shell.css",
    "shell.js",
    "sign-in.js",
    "steer.js",
    "steps.js",
    "stored.js",
    "tabs.js",
    "task-page.js",
    "task.css",
    "text.css",
    "timeline.js",
    "toast.js",
    "visible.js",
    "waiting.js",
];

pub(super) fn router() -> Router<Api> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let path = if name == "index.html" { "/".into() } else { format!("/board/{name}") };
        router.route(&path, get(async move || ([(CONTENT_TYPE, kind_of(name))], text)))
    })
}

fn kind_of(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
