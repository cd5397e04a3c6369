//! Scenarios in the lab. They need root: run them with `cargo xtask test`.

mod lab_itself;
