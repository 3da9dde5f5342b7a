//! Packs a release. The same program and commit give the same bytes, whoever packs them and when.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::child::{confined, finish, read};
use crate::{Result, cargo, git};

/// Of these, whatever git tracks is packed.
const DOCUMENTS: [&str; 6] =
    ["README.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT", "docs", "examples"];
/// Each shell, and the name that it looks for.
const COMPLETIONS: [(&str, &str); 5] = [
    ("bash", "dogwatch.bash"),
    ("elvish", "dogwatch.elv"),
    ("fish", "dogwatch.fish"),
    ("powershell", "_dogwatch.ps1"),
    ("zsh", "_dogwatch"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The `dogwatch` program [default: a release build of this workspace]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where the archive and its checksum go [default: `dist` in the target folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

struct Member {
    bytes: Vec<u8>,
    is_executable: bool,
}

pub(crate) fn run(options: Options) -> Result {
    let root = git::root()?;
    let program = options.binary.map_or_else(|| cargo::build_dogwatch("release"), Ok)?;
    let program = std::path::absolute(program)?;
    let members = gather(&root, &program)?;
    let version = read(confined(&program, &root).arg("--version"))?.replace(' ', "-");
    let name = format!("{version}-{}-{}", std::env::consts::ARCH, std::env::consts::OS);
    let committed = git::lines(&root, &["log", "-1", "--format=%ct"])?.concat().parse()?;
    let archive = pack(&name, &members, committed)?;

    let out = match options.out {
        Some(out) => out,
        None => cargo::workspace()?.target_directory.join("dist").into(),
    };
    fs::create_dir_all(&out)?;
    let file = format!("{name}.tar.gz");
    let sum: String = Sha256::digest(&archive).iter().map(|byte| format!("{byte:02x}")).collect();
    fs::write(out.join(&file), archive)?;
    fs::write(out.join(format!("{file}.sha256")), format!("{sum}  {file}\n"))?;
    println!("{}", out.join(file).display());
    Ok(())
}

fn gather(root: &Path, program: &Path) -> Result<BTreeMap<String, Member>> {
    let mut members = BTreeMap::from([("dogwatch".to_owned(), Member::read(program)?)]);
    for path in git::lines(root, &[&["ls-files", "--error-unmatch"], &DOCUMENTS[..]].concat())? {
        let member = Member::read(&root.join(&path))?;
        members.insert(path, member);
    }
    for (shell, name) in COMPLETIONS {
        let bytes = finish(confined(program, root).args(["completions", shell]))?.stdout;
        members.insert(format!("completions/{name}"), Member { bytes, is_executable: false });
    }
    Ok(members)
}

/// In the order of their names, owned by root, and all of one time.
fn pack(folder: &str, members: &BTreeMap<String, Member>, time: u64) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for (path, Member { bytes, is_executable }) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(if *is_executable { 0o755 } else { 0o644 });
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(time);
        archive.append_data(&mut header, format!("{folder}/{path}"), bytes.as_slice())?;
    }
    Ok(archive.into_inner()?.finish()?)
}

impl Member {
    fn read(path: &Path) -> Result<Self> {
        let bytes =
            fs::read(path).map_err(|error| format!("cannot read `{}`: {error}", path.display()))?;
        Ok(Self { bytes, is_executable: path.metadata()?.permissions().mode() & 0o100 != 0 })
    }
}
