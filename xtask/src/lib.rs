//! Packs the charm and runs the lab.
