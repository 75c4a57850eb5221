//! The shape of the library: its layers, and the paths that it has released.

mod layers;
mod released;
