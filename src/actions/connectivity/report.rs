//! From what the pods found to what the operator reads.

use std::io;
use std::net::IpAddr;

use super::probe::{Check, Errors, Findings, TIMED_OUT};
use crate::calico::network::Family;
use crate::words::{join, name_some, one_line};

const PASSED: Errors = [0; 4];

#[derive(Default)]
pub struct Report {
    /// One line for each path.
    pub passed: Vec<String>,
    pub failed: Vec<String>,
    /// One line for each node that was left out, with the cause.
    pub untested: Vec<String>,
    failed_pairs: Vec<String>,
    any_small_check_failed: bool,
}

impl Report {
    pub fn add(&mut self, from: &str, targets: &[(String, IpAddr)], findings: &Findings) {
        for ((to, address), errors) in targets.iter().zip(&findings.paths) {
            let pair = format!("{from} -> {to}");
            let path = format!("{pair} ({}, MTU {})", Family::of(*address), findings.mtu);
            if *errors == PASSED {
                self.passed.push(path);
                continue;
            }
            self.failed.push(format!("{path}: {}", describe(errors)));
            self.any_small_check_failed |= errors[..2] != PASSED[..2];
            if !self.failed_pairs.contains(&pair) {
                self.failed_pairs.push(pair);
            }
        }
    }

    pub fn leave_out(&mut self, node: &str, cause: &str) {
        self.untested.push(format!("{node}: {}", one_line(cause)));
    }

    /// `None` if every path was tested and works.
    pub fn failure(&self) -> Option<String> {
        let advice = match self.any_small_check_failed {
            true => "Check routes, firewalls and network policies between those nodes",
            false => "Only full-size packets fail, so the pods' MTU is too large for the path",
        };
        let broken = (!self.failed.is_empty()).then(|| {
            let (failed, pairs) = (self.failed.len(), name_some(&self.failed_pairs));
            let all = failed + self.passed.len();
            format!("{failed} of {all} paths fail: {pairs}. {advice}")
        });
        let untested = self.untested.first().map(|first| {
            let count = self.untested.len();
            format!("Nodes that could not be tested: {count}. {first}")
        });
        let parts = Vec::from_iter(broken.into_iter().chain(untested));
        (!parts.is_empty()).then(|| parts.join(". "))
    }
}

fn describe(errors: &Errors) -> String {
    let outcomes = Check::ALL.iter().zip(errors).map(|(check, &number)| {
        let outcome = match number {
            0 => "ok".into(),
            TIMED_OUT => "no answer".into(),
            _ => io::Error::from_raw_os_error(number).to_string(),
        };
        format!("{check} {outcome}")
    });
    join(outcomes, ", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(errors: Errors) -> Report {
        let targets = [("a", "10.1.0.1"), ("b", "fd00::2")]
            .map(|(node, address)| (node.to_owned(), address.parse().unwrap()));
        let findings = Findings {
            mtu: 1450,
            paths: vec![PASSED, errors],
        };
        let mut report = Report::default();
        report.add("a", &targets, &findings);
        report
    }

    #[test]
    fn the_mtu_is_blamed_only_when_small_packets_pass() {
        let narrow = report([0, 0, 0, TIMED_OUT]);
        assert_eq!(narrow.passed, ["a -> a (IPv4, MTU 1450)"]);
        assert_eq!(
            narrow.failed,
            [
                "a -> b (IPv6, MTU 1450): small TCP ok, small UDP ok, full-size TCP ok, full-size UDP no answer"
            ]
        );
        let message = narrow.failure().unwrap();
        assert!(message.starts_with("1 of 2 paths fail: a -> b.") && message.contains("MTU"));
        assert!(
            !report([0, TIMED_OUT, 0, TIMED_OUT])
                .failure()
                .unwrap()
                .contains("MTU")
        );
    }

    #[test]
    fn a_node_that_was_not_tested_is_no_success() {
        let mut report = report(PASSED);
        assert_eq!(report.failure(), None);
        report.leave_out("c", "its kubelet\ndoes not report");
        assert!(
            report
                .failure()
                .unwrap()
                .ends_with("c: its kubelet does not report")
        );
    }
}
