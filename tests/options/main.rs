//! The options, from their text to Calico's resources.

mod bad_input;
mod canal;
mod cases;
mod declared;
mod meanings;
mod render;
mod respelling;
mod spellings;

use calico_charm::charm::options::{self, Parsed};
use calico_charm::config::{self, Problem};
use calico_charm::flavor::Flavor;
use calico_charm::juju::Values;
use proptest::test_runner::{self, RngSeed};

fn values(options: &[(&str, &str)]) -> Values {
    let pair = |&(name, text): &(&str, &str)| (name.into(), text.into());
    options.iter().map(pair).collect()
}

fn parse(options: &[(&str, &str)]) -> Result<Parsed, Problem> {
    parse_values(&values(options))
}

fn parse_values(options: &Values) -> Result<Parsed, Problem> {
    options::parse(options, "calico", Flavor::Calico)
}

fn names() -> Vec<String> {
    config::names(Flavor::Calico)
}

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose others.
fn seeded(cases: u32) -> test_runner::Config {
    test_runner::contextualize_config(test_runner::Config {
        cases,
        rng_seed: RngSeed::Fixed(179),
        failure_persistence: None,
        ..Default::default()
    })
}
