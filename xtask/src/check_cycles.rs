//! Holds the crates to their layers.
//!
//! Cargo refuses only a cycle of normal dependencies. Here dev and build dependencies count too,
//! optional ones and those of other platforms included.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use cargo_metadata::{DependencyKind, MetadataCommand, Package};

/// The workspace crates that each crate may use. It may also use `logger`, and whatever these may.
const LAYERS: &[(&str, &[&str])] = &[
    ("logger", &[]),
    ("http-client", &[]),
    ("process-group", &[]),
    // Only the programs may use it: its protocol crate turns on serde_json's `preserve_order` for a whole build.
    ("acp-bridge", &[]),
    ("dispatch-state", &[]),
    ("runtime", &["dispatch-state"]),
    ("topology", &["runtime"]),
    ("team-routing", &["dispatch-state", "process-group"]),
    ("recovery", &["topology"]),
    ("watchdog", &["recovery"]),
    ("dispatcher", &["watchdog", "team-routing"]),
    ("process-runtime", &["runtime"]),
    ("nomad-runtime", &["process-runtime", "http-client"]),
    ("agents", &["runtime"]),
    ("worktrees", &["runtime", "process-group"]),
    ("service", &["dispatcher", "agents", "worktrees", "nomad-runtime"]),
    ("server", &["service"]),
    ("simulation", &["dispatcher"]),
    ("dogwatch", &[ANY]),
    ("xtask", &[ANY]),
];
const ANY: &str = "*";

/// Each example shows that these crates are enough, so it may name no other of the workspace.
const EXAMPLES: &[(&str, &[&str])] = &[
    ("example-own-workers", &["dispatch-state"]),
    ("example-own-service", &["dispatch-state", "recovery", "watchdog"]),
    ("example-handlers", &["dispatcher"]),
    ("example-merge", &["service"]),
    ("example-agent-loop", &["server", "service"]),
    ("example-web-jobs", &["dispatcher"]),
    ("example-own-engine", &["dispatch-state", "recovery", "team-routing", "topology", "watchdog"]),
];

/// The programs. No crate that an embedder builds may bring along their argument parser.
const PARSE_ARGUMENTS: &[&str] = &["dogwatch", "simulation", "xtask"];

/// Every embedder builds the crate that holds the lock, so it stays light. Its tests may use more.
const CORE: &str = "dispatch-state";
const CORE_THIRD_PARTY: &[&str] =
    &["tokio", "serde", "redb", "thiserror", "postcard", "tiny-keccak"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The workspace to check, if not the one around the current folder
    #[arg(long, value_name = "Cargo.toml")]
    manifest_path: Option<PathBuf>,
}

pub(crate) fn run(options: Options) -> crate::Result {
    let mut command = MetadataCommand::new();
    if let Some(path) = options.manifest_path {
        command.manifest_path(path);
    }
    // Without resolution this needs no network, and survives the cycles that Cargo refuses.
    let metadata = command.no_deps().exec()?;
    let crates = metadata.workspace_packages();
    let (inner, third_party): (Vec<_>, Vec<_>) =
        edges(&crates).into_iter().partition(|edge| edge.inner);

    let mut faults = cycles(&inner);
    faults.extend(unlisted_crates(&crates));
    faults.extend(forbidden_edges(&inner));
    faults.extend(weight_on_the_core(&third_party));
    faults.extend(parsers_in_libraries(&third_party));
    faults.extend(protocol_outside_the_bridge(&third_party));
    if !faults.is_empty() {
        return Err(Vec::from_iter(faults).join("\n").into());
    }
    println!("{} crates keep to their layers", crates.len());
    Ok(())
}

struct Edge<'a> {
    from: &'a str,
    to: &'a str,
    kind: DependencyKind,
    /// Whether `to` is a member of the workspace, and not just named like one.
    inner: bool,
}

fn edges<'a>(crates: &[&'a Package]) -> Vec<Edge<'a>> {
    let folders: BTreeSet<_> =
        crates.iter().filter_map(|member| member.manifest_path.parent()).collect();
    let all = crates.iter().flat_map(|member| {
        member.dependencies.iter().map(|dependency| Edge {
            from: member.name.as_str(),
            to: &dependency.name,
            kind: dependency.kind,
            inner: (dependency.path.as_deref()).is_some_and(|path| folders.contains(path)),
        })
    });
    // A dev-dependency on itself is how a crate switches on a feature for its own tests.
    all.filter(|edge| !(edge.from == edge.to && edge.kind == DependencyKind::Development)).collect()
}

/// The shortest cycle through each edge, written from its first crate in alphabetical order.
fn cycles(edges: &[Edge]) -> BTreeSet<String> {
    let through = |edge| {
        let mut cycle = shortest_cycle(edges, edge)?;
        let first = (0..cycle.len()).min_by_key(|&index| cycle[index].from)?;
        cycle.rotate_left(first);
        Some(format!("cycle: {}", path(&cycle)))
    };
    edges.iter().filter_map(through).collect()
}

fn shortest_cycle<'a>(edges: &'a [Edge<'a>], first: &'a Edge<'a>) -> Option<Vec<&'a Edge<'a>>> {
    let mut routes = BTreeMap::from([(first.to, vec![first])]);
    let mut queue = VecDeque::from([first.to]);
    while let Some(here) = queue.pop_front() {
        for edge in edges.iter().filter(|edge| edge.from == here) {
            if !routes.contains_key(edge.to) {
                routes.insert(edge.to, [routes[here].as_slice(), &[edge]].concat());
                queue.push_back(edge.to);
            }
        }
    }
    routes.remove(first.from)
}

fn unlisted_crates(crates: &[&Package]) -> Vec<String> {
    let names = crates.iter().map(|member| member.name.as_str());
    names
        .filter(|name| layer(name).is_none())
        .map(|name| format!("unlisted crate: {name} has no row in LAYERS ({})", file!()))
        .collect()
}

fn forbidden_edges(edges: &[Edge]) -> Vec<String> {
    edges
        .iter()
        .filter(|edge| layer(edge.from).is_some() && !may_use(edge.from, edge.to))
        .map(|edge| format!("forbidden edge: {} (see {})", path(&[edge]), file!()))
        .collect()
}

fn weight_on_the_core(third_party: &[Edge]) -> Vec<String> {
    let allowed = CORE_THIRD_PARTY.join(", ");
    third_party
        .iter()
        .filter(|edge| edge.from == CORE && edge.kind != DependencyKind::Development)
        .filter(|edge| !CORE_THIRD_PARTY.contains(&edge.to))
        .map(|edge| format!("third-party crate: {} (only {allowed})", path(&[edge])))
        .collect()
}

fn parsers_in_libraries(third_party: &[Edge]) -> Vec<String> {
    third_party
        .iter()
        .filter(|edge| edge.to.starts_with("clap") && !PARSE_ARGUMENTS.contains(&edge.from))
        .map(|edge| format!("argument parser in a library: {}", path(&[edge])))
        .collect()
}

fn protocol_outside_the_bridge(third_party: &[Edge]) -> Vec<String> {
    third_party
        .iter()
        .filter(|edge| edge.to.starts_with("agent-client-protocol") && edge.from != "acp-bridge")
        .map(|edge| format!("changes serde_json for embedders: {}", path(&[edge])))
        .collect()
}

fn layer(name: &str) -> Option<&'static [&'static str]> {
    let row = LAYERS.iter().chain(EXAMPLES).find(|(listed, _)| *listed == name)?;
    Some(row.1)
}

fn may_use(user: &str, used: &str) -> bool {
    let mut below = layer(user).unwrap_or_default().iter();
    if EXAMPLES.iter().any(|(example, _)| *example == user) {
        return below.any(|&named| named == used);
    }
    used == "logger" || below.any(|&next| next == ANY || next == used || may_use(next, used))
}

fn path(edges: &[&Edge]) -> String {
    let start = edges.first().map_or("", |edge| edge.from).to_owned();
    edges.iter().fold(start, |text, edge| {
        let arrow = match edge.kind {
            DependencyKind::Development => "-(dev)->",
            DependencyKind::Build => "-(build)->",
            _ => "->",
        };
        format!("{text} {arrow} {}", edge.to)
    })
}
