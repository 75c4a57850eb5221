//! Reads the operator's credential from a mounted volume, which can be swapped at any time.

use std::{
    fmt::Display,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::keys::{KEYS, Values};
use crate::problem::{Problem, Reason};

/// The kubelet and the Secrets Store CSI driver change all files at once, by pointing this link at a new directory.
const DATA_LINK: &str = "..data";

pub(super) async fn read(directory: PathBuf) -> Result<Values, Problem> {
    let path = directory.clone();
    let read = tokio::task::spawn_blocking(move || read_between_swaps(&directory));
    read.await.map_err(|error| unreadable(&path, error))?
}

/// A read across a swap could pair one App's id with another's key.
fn read_between_swaps(directory: &Path) -> Result<Values, Problem> {
    let version = || fs::read_link(directory.join(DATA_LINK)).ok();
    loop {
        let before = version();
        let files = read_files(directory);
        if version() == before {
            return files;
        }
    }
}

fn read_files(directory: &Path) -> Result<Values, Problem> {
    let read = |key: &str| match fs::read(directory.join(key)) {
        Ok(value) => Some(Ok((key.to_owned(), value))),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => Some(Err(unreadable(&directory.join(key), error))),
    };
    KEYS.into_iter().filter_map(read).collect()
}

fn unreadable(path: &Path, error: impl Display) -> Problem {
    Reason::CredentialMalformed.because(format!(
        "The operator cannot read its credential {}: {error}. Correct the mount or its file mode.",
        path.display()
    ))
}

#[test]
fn no_read_mixes_the_files_of_two_versions() {
    let volume = testbed::volume::Volume::new().unwrap();
    let swap = |version: u32| volume.swap(&KEYS.map(|key| (key, version.to_string()))).unwrap();
    swap(0);
    std::thread::scope(|scope| {
        let kubelet = scope.spawn(|| (1..500).for_each(swap));
        while !kubelet.is_finished() {
            let values: Vec<_> = read_between_swaps(volume.path()).unwrap().into_values().collect();
            assert_eq!(values, vec![values[0].clone(); KEYS.len()]);
        }
    });
}
