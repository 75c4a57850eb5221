//! The test bed.

pub mod control_plane;
pub mod github;
pub mod pki;
pub mod process;
pub mod repository;
pub mod wait;

/// Lower-case letters and digits, fit for names and tokens.
pub(crate) fn random_text(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}
