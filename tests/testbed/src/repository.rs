//! Where the test bed finds the repository's files and the programs it runs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A path relative to the top of the repository.
pub fn path(relative: impl AsRef<Path>) -> PathBuf {
    let testbed = Path::new(env!("CARGO_MANIFEST_DIR"));
    let top = testbed.ancestors().nth(2).expect("the crate is in tests/testbed");
    top.join(relative)
}

/// The directory that holds a group of tools, which are installed if need be.
pub fn tools(group: &str) -> Result<PathBuf> {
    let output = Command::new(path("tests/scripts/tools.sh"))
        .arg(group)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .context("running tests/scripts/tools.sh")?;
    ensure!(output.status.success(), "tests/scripts/tools.sh {group} failed");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// A third party's file from `$GAR_REFERENCE_DIR`, if that is set.
pub fn supplied(name: &str) -> Option<PathBuf> {
    let dir = std::env::var_os("GAR_REFERENCE_DIR").filter(|dir| !dir.is_empty())?;
    Some(Path::new(&dir).join(name))
}

/// The same for a test that cannot do without it: `None` also says that the test is skipped.
pub fn reference(name: &str) -> Option<PathBuf> {
    use std::io::Write;

    let file = supplied(name);
    if file.is_none() {
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("a test");
        // `eprintln!` would be swallowed by the test harness.
        let _ = writeln!(std::io::stderr(), "skipped {test}: it needs $GAR_REFERENCE_DIR/{name}");
    }
    file
}
