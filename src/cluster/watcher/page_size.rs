//! How many objects a page of a list has. The API server counts objects, and each can have megabytes.

use http::Uri;

/// A page is held as text and decoded, so its size shows in the peak of memory.
pub(super) const MAX_OBJECTS: u32 = 200;
/// A page of usual pods has under half of this.
const MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) struct PageSize(u32);

impl Default for PageSize {
    fn default() -> Self {
        Self(MAX_OBJECTS)
    }
}

impl PageSize {
    /// A single object is always read: the API server limits its size.
    pub fn allows(self, bytes: usize) -> bool {
        bytes <= MAX_BYTES || self.0 == 1
    }

    /// The size to try after a page that had too many bytes.
    pub fn smaller(self) -> Self {
        Self((self.0 / 8).max(1))
    }

    /// The size to try after a page of `bytes`. A few large objects must not slow down the rest of the list.
    pub fn after(self, bytes: usize) -> Self {
        if bytes < MAX_BYTES / 4 { Self((self.0 * 2).min(MAX_OBJECTS)) } else { self }
    }

    pub fn ask(self, uri: &Uri) -> Result<Uri, http::uri::InvalidUri> {
        let others = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("limit="));
        format!("{}?{}&limit={}", uri.path(), others.collect::<Vec<_>>().join("&"), self.0).parse()
    }
}
