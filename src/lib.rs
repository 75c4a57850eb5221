//! A Kubernetes operator for self-hosted GitHub Actions runners.

pub mod crd;
