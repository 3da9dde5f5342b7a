//! From a typed input to a payload, and from a payload back to a typed function.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use dispatch_state::{Failure, FailureKind, Json, Kind, NewTask};
use futures_util::future::{BoxFuture, FutureExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Shared;
use crate::{DispatchError, Job};

/// A handler's name and its input. Submit it as it is, as a [`NewTask`] to give it limits, or as
/// a [`BatchItem`](dispatch_state::BatchItem).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    handler: String,
    payload: Json,
}

pub(super) type Outcome = Result<Option<Json>, Failure>;

type Function = Box<
    dyn Fn(Arc<Shared>, &RawValue) -> serde_json::Result<BoxFuture<'static, Outcome>> + Send + Sync,
>;

/// The handlers, by name.
#[derive(Default)]
pub(crate) struct Registry {
    functions: BTreeMap<String, Function>,
    /// The first name that was given twice.
    pub(crate) duplicate: Option<String>,
}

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

    /// Reads a handler task's payload as the handler's name and its input.
    ///
    /// # Errors
    /// When it is not a call.
    pub fn read(payload: &Json) -> Result<(String, Json), serde_json::Error> {
        let Payload { handler, input } =
            serde_json::from_str::<Payload<'_, &RawValue>>(payload.as_str())?;
        Ok((handler.into_owned(), Json::from_text(input.get())))
    }

    pub(crate) fn into_payload(self) -> Json {
        self.payload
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
    pub(crate) fn add<State, Input, Output, Work>(
        &mut self,
        name: String,
        state: Arc<State>,
        function: impl Fn(Job<State>, Input) -> Work + Send + Sync + 'static,
    ) where
        State: Send + Sync + 'static,
        Input: DeserializeOwned,
        Output: Serialize,
        Work: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        let untyped = move |shared, input: &RawValue| {
            let job = Job { shared, state: state.clone() };
            let work = function(job, serde_json::from_str(input.get())?);
            Ok(work.map(|result| result.and_then(|output| encode(&output))).boxed())
        };
        self.insert(name, Box::new(untyped));
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.duplicate = self.duplicate.take().or(other.duplicate);
        other.functions.into_iter().for_each(|(name, function)| self.insert(name, function));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// Refuses a name that has no handler.
    pub(crate) fn must_have(&self, name: &str) -> Result<(), DispatchError> {
        self.find(name).map(drop)
    }

    fn find(&self, name: &str) -> Result<&Function, DispatchError> {
        let unknown = || DispatchError::unknown("handler", name, self.functions.keys());
        self.functions.get(name).ok_or_else(unknown)
    }

    fn insert(&mut self, name: String, function: Function) {
        if self.functions.insert(name.clone(), function).is_some() {
            self.duplicate.get_or_insert(name);
        }
    }

    pub(super) async fn call(&self, shared: Arc<Shared>, payload: Json) -> Outcome {
        let structural =
            |what: &str, error| Failure::new(FailureKind::Structural, format!("{what}: {error}"));
        let Payload { handler, input } =
            serde_json::from_str::<Payload<'_, &RawValue>>(payload.as_str())
                .map_err(|error| structural("the payload is not a call to a handler", error))?;
        self.find(&handler).map_err(Failure::structural)?(shared, input)
            .map_err(|error| structural("the input does not fit the handler", error))?
            .await
    }
}

fn encode(output: &impl Serialize) -> Outcome {
    let json = serde_json::to_string(output)
        .map_err(|error| Failure::new(FailureKind::BadOutput, error.to_string()))?;
    Ok((json != "null").then(|| Json::from_text(json)))
}
