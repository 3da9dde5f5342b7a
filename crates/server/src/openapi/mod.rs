//! The OpenAPI document, which is read off the handlers' own signatures.
//!
//! A route can only be added through [`Routes`], which takes a handler only if each of its
//! arguments, and its answer, can [`Describe`] itself. So the document cannot fall behind.

mod operation;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{self, MethodRouter};
use serde_json::{Value, json};

use operation::Schemas;
pub(crate) use operation::{Bearer, Describe, Operation};

use crate::context::Api;

const INTRODUCTION: &str = "The API of a Dogwatch daemon. On TCP a request needs a bearer token. \
    On the home's socket, one without a token is an operator's.";

/// Routes, each with its description.
pub(crate) struct Routes {
    router: Router<Api>,
    entries: Vec<Entry>,
}

/// A handler whose arguments and answer describe themselves.
pub(crate) trait Signature<Arguments> {
    fn describe(operation: &mut Operation<'_>);
}

struct Entry {
    method: &'static str,
    path: &'static str,
    /// What a generated client calls it.
    name: &'static str,
    summary: &'static str,
    describe: fn(&mut Operation<'_>),
}

macro_rules! methods {
    ($($method:ident),*) => {$(
        pub(crate) fn $method<H, T: 'static, Arguments>(
            self,
            path: &'static str,
            handler: H,
            name: &'static str,
            summary: &'static str,
        ) -> Self
        where
            H: Handler<T, Api> + Signature<Arguments>,
        {
            let method = stringify!($method);
            let entry = Entry { method, path, name, summary, describe: H::describe };
            self.add(entry, routing::$method(handler))
        }
    )*};
}

impl Routes {
    pub(crate) fn new() -> Self {
        Self { router: Router::new(), entries: Vec::new() }
    }

    methods!(get, post, patch, delete);

    pub(crate) fn into_router(self) -> Router<Api> {
        self.router
    }

    fn add(mut self, entry: Entry, route: MethodRouter<Api>) -> Self {
        self.router = self.router.route(entry.path, route);
        self.entries.push(entry);
        self
    }
}

pub(crate) fn document(routes: impl IntoIterator<Item = Routes>) -> Value {
    let (mut schemas, mut paths) = (Schemas::new(), json!({}));
    for entry in routes.into_iter().flat_map(|routes| routes.entries) {
        let mut operation = Operation::new(&mut schemas);
        (entry.describe)(&mut operation);
        paths[entry.path][entry.method] = operation.finish(entry.name, entry.summary);
    }
    let bearer = |about| json!({"type": "http", "scheme": "bearer", "description": about});
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Dogwatch",
            "version": env!("CARGO_PKG_VERSION"),
            "description": INTRODUCTION,
        },
        "paths": paths,
        "components": {
            "schemas": schemas.finish(),
            "securitySchemes": {
                "operator": bearer("The token in the home's `token` file. It may do anything."),
                "run": bearer("A run's token. It reaches that run's task and its descendants."),
            },
        },
    });
    reflow(&mut document);
    document
}

/// Descriptions come from doc comments, whose line breaks and links mean nothing here.
fn reflow(value: &mut Value) {
    match value {
        Value::Object(members) => {
            if let Some(Value::String(text)) = members.get_mut("description") {
                *text = text.replace('\n', " ").replace("[`", "`").replace("`]", "`");
            }
            members.values_mut().for_each(reflow);
        }
        Value::Array(items) => items.iter_mut().for_each(reflow),
        _ => {}
    }
}

macro_rules! signature {
    ($($argument:ident),*) => {
        impl<F, Answer, $($argument: Describe),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> Answer,
            Answer: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                Answer::Output::describe(operation);
            }
        }
    };
}

signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
signature!(A, B, C, D, E);
