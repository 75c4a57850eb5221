//! Tests on a real control plane. They form one binary so that they can share it.

mod test_bed;
