//! A mounted Secret, laid out and changed as the kubelet and the Secrets Store CSI driver do it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;

use crate::process::Scratch;
use crate::random_text;

const DATA: &str = "..data";

/// Each file is a link to its namesake in `..data`, which is a link to the directory of the present version.
pub struct Volume(Scratch);

impl Volume {
    pub fn new() -> Result<Self> {
        Ok(Self(Scratch::new()?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Makes these its only files. None is ever written in place.
    pub fn swap(&self, files: &[(&str, impl AsRef<[u8]>)]) -> Result<()> {
        let root = self.path();
        let (old, new) = (fs::read_link(root.join(DATA)).ok(), format!("..{}", random_text(16)));
        fs::create_dir(root.join(&new))?;
        for (name, content) in files {
            fs::write(root.join(&new).join(name), content)?;
        }
        symlink(&new, root.join("..data_tmp"))?;
        fs::rename(root.join("..data_tmp"), root.join(DATA))?;

        for (name, _) in files.iter().filter(|(name, _)| !root.join(name).is_symlink()) {
            symlink(Path::new(DATA).join(name), root.join(name))?;
        }
        for entry in fs::read_dir(root)? {
            let link = entry?.path();
            if !link.exists() {
                fs::remove_file(link)?;
            }
        }
        if let Some(old) = old {
            fs::remove_dir_all(root.join(old))?;
        }
        Ok(())
    }
}
