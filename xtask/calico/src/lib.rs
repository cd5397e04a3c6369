//! Stand-ins for Calico's programs.
