//! A stand-in for Juju's controller, unit agent and hook tools.
