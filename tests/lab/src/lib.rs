//! Scenarios that drive the packed charm in the lab.
