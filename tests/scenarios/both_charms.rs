//! One body of test code for calico and canal.

/// Makes two tests of each function that takes the charm to run.
macro_rules! for_both_charms {
    ($($(#[$attribute:meta])* $body:ident),+ $(,)?) => {
        mod calico {
            $(#[test] $(#[$attribute])* fn $body() { super::$body(calico_charm::flavor::Flavor::Calico) })+
        }
        mod canal {
            $(#[test] $(#[$attribute])* fn $body() { super::$body(calico_charm::flavor::Flavor::Canal) })+
        }
    };
}
pub(crate) use for_both_charms;
