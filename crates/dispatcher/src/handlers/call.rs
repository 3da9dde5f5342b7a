//! From a typed input to a payload, and from a payload back to a typed function.

use std::borrow::Cow;
use std::collections::BTreeMap;

use dispatch_state::{Failure, FailureKind, Json, Kind, NewTask};
use futures_util::future::{BoxFuture, FutureExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{DispatchError, Job};

/// A handler's name and its input. Submit it as it is, as a [`NewTask`] to give it limits, or as
/// a [`BatchItem`](dispatch_state::BatchItem).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    handler: String,
    payload: Json,
}

pub(super) type Outcome = Result<Option<Json>, Failure>;

type Function =
    Box<dyn Fn(Job, &RawValue) -> serde_json::Result<BoxFuture<'static, Outcome>> + Send + Sync>;

/// The handlers, by name.
#[derive(Default)]
pub(crate) struct Registry(BTreeMap<String, Function>);

/// A handler task's payload. This JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
struct Payload<'a, Input> {
    #[serde(borrow)]
    handler: Cow<'a, str>,
    input: Input,
}

impl Call {
    /// A call to the handler with this name.
    ///
    /// # Errors
    /// When the input cannot be written as JSON.
    pub fn new(
        handler: impl Into<String>,
        input: &impl Serialize,
    ) -> Result<Self, serde_json::Error> {
        let handler = handler.into();
        let payload = serde_json::to_string(&Payload { handler: Cow::Borrowed(&handler), input })?;
        Ok(Self { handler, payload: Json::from_text(payload) })
    }
}

impl From<Call> for NewTask {
    fn from(call: Call) -> Self {
        Self::new(Kind::Handler, call.handler).payload(call.payload)
    }
}

impl From<Call> for dispatch_state::BatchItem {
    fn from(call: Call) -> Self {
        Self::new(call.handler, call.payload)
    }
}

impl Registry {
    pub(crate) fn add<Input, Output, Work>(
        &mut self,
        name: String,
        function: impl Fn(Job, Input) -> Work + Send + Sync + 'static,
    ) where
        Input: DeserializeOwned,
        Output: Serialize,
        Work: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        let untyped = move |job, input: &RawValue| {
            let work = function(job, serde_json::from_str(input.get())?);
            Ok(work.map(|result| result.and_then(|output| encode(&output))).boxed())
        };
        self.0.insert(name, Box::new(untyped));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) async fn call(&self, job: Job, payload: Json) -> Outcome {
        let structural =
            |what: &str, error| Failure::new(FailureKind::Structural, format!("{what}: {error}"));
        let Payload { handler, input } =
            serde_json::from_str::<Payload<'_, &RawValue>>(payload.as_str())
                .map_err(|error| structural("the payload is not a call to a handler", error))?;
        let function = self.0.get(&*handler).ok_or_else(|| {
            Failure::structural(DispatchError::unknown("handler", &handler, self.0.keys()))
        })?;
        function(job, input)
            .map_err(|error| structural("the input does not fit the handler", error))?
            .await
    }
}

fn encode(output: &impl Serialize) -> Outcome {
    let json = serde_json::to_string(output)
        .map_err(|error| Failure::new(FailureKind::BadOutput, error.to_string()))?;
    Ok((json != "null").then(|| Json::from_text(json)))
}
