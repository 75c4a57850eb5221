//! The shape of the library: its layers.

mod layers;
