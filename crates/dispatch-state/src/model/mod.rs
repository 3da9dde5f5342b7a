//! The values that the ledger stores and hands out.
//!
//! Their serde layout is the stored format: fields and variants are encoded by position. A new
//! field needs [`since`](crate::encoding::since), and a new variant goes last.

pub(crate) mod environment;
pub(crate) mod event;
pub(crate) mod evidence;
pub(crate) mod ids;
pub(crate) mod json;
pub(crate) mod limit;
pub(crate) mod new_task;
pub(crate) mod os_text;
pub(crate) mod park;
pub(crate) mod permit;
pub(crate) mod queue;
pub(crate) mod reason;
pub(crate) mod record;
pub(crate) mod run;
pub(crate) mod schedule;
pub(crate) mod secrets;
pub(crate) mod status;
pub(crate) mod task;
pub(crate) mod time;
pub(crate) mod token;
pub(crate) mod usage;
