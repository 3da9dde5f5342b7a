//! Cleaning up when asked.

use std::time::Duration;

use axum::Json;
use axum::extract::State;

use crate::api::{Clean, Cleaned, Span};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::Answer;
use crate::extract::Body;
use crate::retention::{Retention, sweep};

pub(super) async fn clean(
    State(api): State<Api>,
    _: Operator,
    Body(terms): Body<Clean>,
) -> Answer<Cleaned> {
    let mut ages = match terms.older_than.map(Span::get) {
        Some(age) => Retention {
            logs: Some(age),
            history: Some(age),
            worktrees: Some(age),
            ..Retention::OFF
        },
        None => Retention { worktrees: Some(Duration::ZERO), ..api.retention.borrow().clone() },
    };
    ages.ignored_files = terms.ignored_files || api.retention.borrow().ignored_files;
    api.while_open(sweep(&api, ages, terms.dry_run)).await?.map(Json)
}
