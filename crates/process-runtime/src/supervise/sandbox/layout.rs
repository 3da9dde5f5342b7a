//! Which files a confined command sees. It starts with none, and gets only what is listed here.
//!
//! Every choice rests on the task's stored environment, and never on the command's own variables,
//! which a confined parent may have set.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use dispatch_state::{Environment, Failure};
use runtime::{AgentFiles, Mount, Sandbox};

use super::Confinement;
use crate::supervise::start::DEFAULT_PATH;

const SYSTEM: [&str; 16] = [
    "/bin",
    "/etc",
    "/gnu",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/opt",
    "/run/current-system",
    "/sbin",
    "/snap",
    "/sys",
    "/usr",
    "/var/cache/fontconfig",
    "/var/lib/dpkg",
];
/// In the user's home, to be read.
const TOOLCHAINS: [&str; 20] = [
    ".asdf",
    ".bun/bin",
    ".config/mise",
    ".deno/bin",
    ".local/bin",
    ".local/lib",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".nix-profile",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman",
    ".tool-versions",
    ".volta",
    "go/bin",
];
/// Each of these variables names a toolchain.
const TOOLCHAIN_VARIABLES: [&str; 7] =
    ["CONDA_PREFIX", "GOROOT", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "RUSTUP_HOME", "VIRTUAL_ENV"];
/// Each of these names a file that is needed to trust a server.
const CERTIFICATE_VARIABLES: [&str; 5] =
    ["DOGWATCH_CACERT", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"];
/// In the user's home. A private folder takes the place of each.
const CACHES: [&str; 8] = [
    ".bun/install/cache",
    ".cache",
    ".gradle",
    ".local/share/pnpm/store",
    ".m2",
    ".npm",
    ".yarn",
    "go/pkg",
];

/// What is at one path inside.
#[derive(Clone)]
enum Entry {
    /// Nothing, but for the entries below it.
    Hidden,
    Read(PathBuf),
    Write(PathBuf),
    /// A folder of ours, which the command may write.
    Private(PathBuf),
    Link(PathBuf),
}

pub(super) struct Layout {
    /// Paths sort with each folder before its contents, which is the order to mount them in.
    entries: BTreeMap<PathBuf, Entry>,
    /// What stands in for `/dev/shm`, whose memory would count against no process.
    shared_memory: PathBuf,
    home: Option<PathBuf>,
    dogwatch_home: Option<PathBuf>,
    /// The variables to set inside, for paths that differ there.
    pub(super) variables: Vec<(String, PathBuf)>,
}

impl Layout {
    pub(super) fn of(
        run: &Confinement,
        environment: &Environment,
        agent: Option<&AgentFiles>,
    ) -> Result<Self, Failure> {
        let variable =
            |name: &str| environment.get(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let home = variable("HOME").or_else(std::env::home_dir).map(|it| real(&it));
        let mut layout = Self {
            entries: BTreeMap::new(),
            shared_memory: run.scratch().join("tmp"),
            home: home.filter(|it| it.parent().is_some()),
            dogwatch_home: variable("DOGWATCH_HOME").map(|it| real(&it)),
            variables: vec![("TMPDIR".into(), "/tmp".into())],
        };
        let (scratch, caches) = (run.scratch(), run.mounts.caches.as_ref());
        let caches = caches.map_or_else(|| scratch.join("caches"), |it| it.as_os_str().into());
        layout.add_system(&scratch);
        layout.add_home(&caches, variable("CARGO_HOME"));
        layout.add_writable(run)?;
        layout.add_toolchains(environment);
        let sockets = run.sandbox.allow_env.iter().filter_map(|name| variable(name));
        let sockets =
            sockets.filter(|path| path.metadata().is_ok_and(|it| it.file_type().is_socket()));
        sockets.for_each(|socket| layout.offer(&socket));
        if let Some(agent) = agent {
            layout.add_agent(agent, environment, &caches);
        }
        for path in &run.sandbox.allow_read {
            layout.grant(run, path, Entry::Read)?;
        }
        for Mount { source, target, is_writable } in &run.mounts.more {
            let (source, target) = (PathBuf::from(source.as_os_str()), target.as_os_str().into());
            if source.exists() {
                layout.entries.insert(
                    target,
                    if *is_writable { Entry::Write(source) } else { Entry::Read(source) },
                );
            }
        }
        layout.add_dogwatch(run);
        layout.make_ready()?;
        Ok(layout)
    }

    /// True if a path outside is the same file inside.
    pub(super) fn shows(&self, path: &Path) -> bool {
        let is_a_device = ["/dev", "/proc"].iter().any(|folder| path.starts_with(folder));
        is_a_device
            || matches!(
                self.enclosing(path),
                Some((_, Entry::Read(_) | Entry::Write(_) | Entry::Link(_)))
            )
    }

    pub(super) fn holds_a_home(&self, folder: &Path) -> bool {
        self.home.iter().chain(&self.dogwatch_home).any(|home| home.starts_with(folder))
    }

    pub(super) fn arguments(&self) -> Vec<OsString> {
        let (mut words, mut hidden) = (Vec::<&Path>::new(), Vec::new());
        for (target, entry) in &self.entries {
            match entry {
                Entry::Hidden => {
                    words.extend(["--tmpfs".as_ref(), &**target]);
                    hidden.push(&**target);
                }
                Entry::Read(source) => words.extend(["--ro-bind".as_ref(), &**source, target]),
                Entry::Write(source) | Entry::Private(source) => {
                    words.extend(["--bind".as_ref(), &**source, target])
                }
                Entry::Link(leads_to) => words.extend(["--symlink".as_ref(), &**leads_to, target]),
            }
        }
        words.extend(["--proc", "/proc", "--dev", "/dev", "--bind"].map(Path::new));
        words.extend([&*self.shared_memory, "/dev/shm".as_ref()]);
        hidden.push("/dev".as_ref());
        // A write there must fail, and not succeed and then vanish.
        let root = (!self.entries.contains_key(Path::new("/"))).then_some("/".as_ref());
        words.extend(
            hidden.into_iter().chain(root).flat_map(|target| ["--remount-ro".as_ref(), target]),
        );
        words.into_iter().map(Into::into).collect()
    }

    fn add_system(&mut self, scratch: &Path) {
        for path in SYSTEM.map(PathBuf::from) {
            let entry = fs::read_link(&path)
                .map(Entry::Link)
                .ok()
                .or_else(|| path.exists().then(|| Entry::Read(path.clone())));
            self.entries.extend(entry.map(|entry| (path, entry)));
        }
        // It is often a link into /run.
        self.offer("/etc/resolv.conf".as_ref());
        self.entries.insert("/tmp".into(), Entry::Private(scratch.join("tmp")));
        self.entries.insert("/var/tmp".into(), Entry::Private(scratch.join("var-tmp")));
    }

    fn add_home(&mut self, caches: &Path, cargo_home: Option<PathBuf>) {
        self.entries.extend(self.dogwatch_home.clone().map(|folder| (folder, Entry::Hidden)));
        let Some(home) = self.home.clone() else { return };
        self.entries.insert(home.clone(), Entry::Hidden);
        self.variables.push(("HOME".into(), home.clone()));
        for name in CACHES {
            self.entries
                .insert(home.join(name), Entry::Private(caches.join(name.replace('/', "-"))));
        }
        // Cargo keeps its programs, its cache and its credentials in one folder.
        let cargo = cargo_home.filter(|it| it.exists()).unwrap_or_else(|| home.join(".cargo"));
        self.entries.insert(cargo.clone(), Entry::Private(caches.join(".cargo")));
        for path in ["bin", "config.toml"].map(|name| cargo.join(name)) {
            self.offer(&path);
        }
    }

    fn add_writable(&mut self, run: &Confinement) -> Result<(), Failure> {
        if let Some(folder) = run.folder.as_ref().filter(|it| it.exists()) {
            let source = real(folder);
            let is_in_dogwatch_home =
                self.dogwatch_home.as_ref().is_some_and(|home| source.starts_with(home));
            let holds_a_home =
                self.home.iter().chain(&std::env::home_dir()).any(|home| home.starts_with(&source));
            if holds_a_home || (is_in_dogwatch_home && run.mounts.folder.is_none()) {
                return Err(Failure::structural(format!(
                    "a sandbox cannot have `{}` as its folder, since it hides your home and Dogwatch's; give the task a `cwd` of its own",
                    folder.display()
                )));
            }
            self.place(folder, Entry::Write);
        }
        run.sandbox.allow_write.iter().try_for_each(|path| self.grant(run, path, Entry::Write))?;
        // A repository's config and hooks are programs that its user's git will run.
        let writable = self.entries.iter().filter(|(_, entry)| matches!(entry, Entry::Write(_)));
        let mut repositories = Vec::from_iter(writable.map(|(target, _)| target.join(".git")));
        repositories.retain(|path| {
            path.symlink_metadata().is_ok_and(|it| !it.is_symlink())
                && run
                    .sandbox
                    .allow_write
                    .iter()
                    .all(|allowed| self.expand(allowed, run.folder.as_deref()) != *path)
        });
        self.entries.extend(repositories.into_iter().map(|path| (path.clone(), Entry::Read(path))));
        Ok(())
    }

    fn add_toolchains(&mut self, environment: &Environment) {
        let in_home = self.home.iter().flat_map(|home| TOOLCHAINS.map(|name| home.join(name)));
        let named = TOOLCHAIN_VARIABLES
            .iter()
            .chain(&CERTIFICATE_VARIABLES)
            .filter_map(|name| environment.get(name));
        let mut paths = Vec::from_iter(in_home.chain(named.map(PathBuf::from)));
        for folder in search_path(environment) {
            match (folder.file_name().and_then(|it| it.to_str()), folder.parent()) {
                (Some(".bin"), Some(modules)) if modules.ends_with("node_modules") => {
                    paths.push(modules.into())
                }
                (Some("bin"), Some(prefix)) => {
                    paths.extend(["lib", "libexec", "pyvenv.cfg"].map(|name| prefix.join(name)))
                }
                _ => {}
            }
            // A venv only links to its interpreter.
            let is_a_venv = folder.with_file_name("pyvenv.cfg").exists();
            let python = self.source_of(&folder.join("python")).filter(|_| is_a_venv);
            let prefix = python.as_ref().and_then(|it| it.ancestors().nth(2));
            paths.extend(
                prefix.iter().flat_map(|it| ["bin", "include", "lib"].map(|name| it.join(name))),
            );
            paths.push(folder);
        }
        paths.sort();
        paths.iter().for_each(|path| self.offer(path));
    }

    fn add_agent(&mut self, agent: &AgentFiles, environment: &Environment, caches: &Path) {
        for word in &agent.programs {
            let mut places = search_path(environment).map(|folder| folder.join(word.as_os_str()));
            let Some(program) =
                places.find(|file| file.is_file()).filter(|it| self.source_of(it).is_some())
            else {
                continue;
            };
            // An npm package needs those beside it.
            if let Some(modules) =
                real(&program).ancestors().filter(|it| it.ends_with("node_modules")).last()
            {
                self.offer(modules);
            }
            self.offer(&program);
        }
        let Some(folder) =
            agent.folder.as_ref().map(|it| self.expand(it, None)).filter(|it| it.is_absolute())
        else {
            return;
        };
        for name in agent.writes.iter().filter(|name| name.ends_with('/')) {
            let _ = fs::create_dir_all(folder.join(name));
        }
        self.variables.extend(agent.folder_variable.clone().map(|name| (name, folder.clone())));
        if matches!(self.enclosing(&folder), Some((_, Entry::Write(_)))) {
            return;
        }
        let name = folder.file_name().unwrap_or_default();
        self.entries.insert(folder.clone(), Entry::Private(caches.join("agents").join(name)));
        let reads = agent.reads.iter().map(|name| (name, Entry::Read as fn(_) -> _));
        for (name, access) in
            reads.chain(agent.writes.iter().map(|name| (name, Entry::Write as fn(_) -> _)))
        {
            let path = folder.join(name.trim_end_matches('/'));
            self.entries.extend(self.source_of(&path).map(|source| (path, access(source))));
        }
    }

    fn add_dogwatch(&mut self, run: &Confinement) {
        if let Ok(program) = std::env::current_exe() {
            self.offer(&program);
        }
        self.entries.insert(run.run_folder.clone(), Entry::Private(run.results()));
        // The folder is shown and not the socket, which a later daemon makes anew.
        if let Some(folder) =
            self.dogwatch_home.as_ref().map(|home| home.join(Sandbox::SOCKET_FOLDER))
        {
            self.entries
                .extend(folder.exists().then(|| (folder.clone(), Entry::Read(folder.clone()))));
            self.variables.push(("DOGWATCH_HOME".into(), folder));
        }
    }

    /// Shows a path that the task names.
    fn grant(
        &mut self,
        run: &Confinement,
        named: &str,
        access: fn(PathBuf) -> Entry,
    ) -> Result<(), Failure> {
        let path = self.expand(named, run.folder.as_deref());
        let refusal =
            |why| Err(Failure::structural(format!("the sandbox cannot allow `{named}`: {why}")));
        match self.source_of(&path) {
            None if self.is_reached_by_writing(&path) => Ok(()),
            None => refusal("there is no such file or folder; make it first"),
            Some(source)
                if self.dogwatch_home.as_ref().is_some_and(|home| source.starts_with(home)) =>
            {
                refusal("Dogwatch's home stays hidden")
            }
            Some(source) if matches!(self.enclosing(&source), Some((_, Entry::Write(_)))) => Ok(()),
            Some(_) => {
                self.place(&path, access);
                Ok(())
            }
        }
    }

    /// Lets the command read a path that it may well need, if that exists and gives away no home.
    fn offer(&mut self, path: &Path) {
        let Some(source) = self.source_of(path).filter(|source| !self.holds_a_home(source)) else {
            return;
        };
        for target in [source.clone(), without_dots(path)] {
            if !self.shows(&target) && !self.entries.contains_key(&target) {
                self.entries.insert(target, Entry::Read(source.clone()));
            }
        }
    }

    /// Puts a path where it really is, and where it was named if a link that leads there is hidden.
    fn place(&mut self, path: &Path, access: fn(PathBuf) -> Entry) {
        let (source, named) = (real(path), without_dots(path));
        if named != source && !self.shows(&named) {
            self.entries.insert(named, Entry::Link(source.clone()));
        }
        self.entries.insert(source.clone(), access(source));
    }

    /// Resolves a path, unless it is missing or leads through a folder that the task can write. A link
    /// there could lead anywhere.
    fn source_of(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok().filter(|_| path.is_absolute() && !self.is_reached_by_writing(path))
    }

    fn is_reached_by_writing(&self, path: &Path) -> bool {
        let is_writable =
            |folder: &Path| matches!(self.enclosing(&real(folder)), Some((_, Entry::Write(_))));
        let mut steps = path.ancestors().zip(path.ancestors().skip(1));
        steps.any(|(step, folder)| step.file_name().is_some() && is_writable(folder))
    }

    fn enclosing(&self, path: &Path) -> Option<(&PathBuf, &Entry)> {
        path.ancestors().find_map(|folder| self.entries.get_key_value(folder))
    }

    fn expand(&self, path: &str, folder: Option<&Path>) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => folder.map_or_else(|| path.into(), |folder| folder.join(path)),
        }
    }

    /// Makes the private folders, and clears the way to each mount point. Bubblewrap would follow a
    /// link that an earlier command had left there.
    fn make_ready(&mut self) -> Result<(), Failure> {
        let mut unplaceable = Vec::new();
        for (target, entry) in &self.entries {
            if let Entry::Private(folder) = entry {
                fs::create_dir_all(folder).map_err(|error| {
                    Failure::transient(format!("cannot make `{}`: {error}", folder.display()))
                })?;
            }
            let Some((top, around)) = target.parent().and_then(|parent| self.enclosing(parent))
            else {
                continue;
            };
            let (Entry::Read(source) | Entry::Write(source) | Entry::Private(source)) = around
            else {
                unplaceable.extend(matches!(around, Entry::Link(_)).then(|| target.clone()));
                continue;
            };
            let place = source.join(target.strip_prefix(top).unwrap_or(target));
            let link =
                place.ancestors().take_while(|it| it != source).filter(|it| it.is_symlink()).last();
            match (around, link) {
                (Entry::Private(_), Some(link)) => _ = fs::remove_file(link),
                (Entry::Write(_), Some(link)) if !matches!(entry, Entry::Private(_)) => {
                    return Err(Failure::structural(format!(
                        "the sandbox cannot guard `{}`, which is a link; remove it",
                        link.display()
                    )));
                }
                (Entry::Read(_) | Entry::Write(_), _) if link.is_some() || !place.exists() => {
                    unplaceable.push(target.clone())
                }
                _ => {}
            }
        }
        self.entries.retain(|target, _| !unplaceable.iter().any(|lost| target.starts_with(lost)));
        Ok(())
    }
}

fn search_path(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    std::env::split_paths(environment.get("PATH").unwrap_or(DEFAULT_PATH.as_ref()))
        .filter(|it| it.is_absolute())
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn without_dots(path: &Path) -> PathBuf {
    match path.components().any(|part| part == Component::ParentDir) {
        true => real(path),
        false => path.components().collect(),
    }
}
