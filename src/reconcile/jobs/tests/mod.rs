//! The rules, as tables. The cluster tests run them on real parts.

mod decision;
mod ending;
mod ledger;
mod status;
