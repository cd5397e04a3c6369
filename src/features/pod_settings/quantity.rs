//! An amount of CPU, memory or disk.

use std::fmt;

use crate::config::text::quote;

pub const CPU: &str = "cpu";
pub const RESOURCES: [&str; 3] = [CPU, "memory", "ephemeral-storage"];

const DECIMAL: [&str; 5] = ["", "k", "M", "G", "T"];
const BINARY: [&str; 5] = ["", "Ki", "Mi", "Gi", "Ti"];
/// Less is a number whose unit was forgotten.
const LEAST_BYTES: u128 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quantity {
    Millicores(u128),
    Bytes(u128),
}

impl Quantity {
    pub fn read(resource: &str, text: &str) -> Result<Self, String> {
        let at = text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, unit) = text.split_at(at.unwrap_or(text.len()));
        let (amount, example) = match (resource, unit.trim()) {
            (CPU, "") => (times(number, 1000).map(Self::Millicores), "500m or 2"),
            (CPU, "m") => (times(number, 1).map(Self::Millicores), "500m or 2"),
            (CPU, _) => (None, "500m or 2"),
            (_, unit) => {
                let bytes = bytes_in(unit).and_then(|unit| times(number, unit));
                (
                    bytes
                        .filter(|bytes| *bytes >= LEAST_BYTES || *bytes == 0)
                        .map(Self::Bytes),
                    "600Mi or 1Gi",
                )
            }
        };
        amount.ok_or_else(|| {
            format!(
                "{} is no amount of {resource}; write one like {example}",
                quote(text)
            )
        })
    }
}

fn bytes_in(unit: &str) -> Option<u128> {
    // To Kubernetes that is a thousandth of a byte.
    if unit == "m" {
        return None;
    }
    let unit = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
    let power = |units: [&'static str; 5]| {
        (0..)
            .zip(units)
            .find(|(_, name)| name.eq_ignore_ascii_case(unit))
    };
    let decimal = power(DECIMAL).map(|(power, _)| 1000_u128.pow(power));
    decimal.or(power(BINARY).map(|(power, _)| 1024_u128.pow(power)))
}

/// A decimal number times `factor`, rounded up. `None` above what Kubernetes holds.
fn times(number: &str, factor: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(digits.checked_mul(factor)?.div_ceil(scale)).filter(|amount| *amount < 1000_u128.pow(5))
}

/// With the largest unit that leaves a whole number.
fn in_units(mut amount: u128, base: u128, units: &[&str]) -> String {
    let mut place = 0;
    while amount > 0 && amount.is_multiple_of(base) && place + 1 < units.len() {
        (amount, place) = (amount / base, place + 1);
    }
    format!("{amount}{}", units[place])
}

/// In a form that the API server keeps as it is.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::Millicores(0) => "0".into(),
            Self::Millicores(amount) => in_units(amount, 1000, &["m", "", "k", "M", "G"]),
            Self::Bytes(amount) => {
                let (binary, decimal) = (
                    in_units(amount, 1024, &BINARY),
                    in_units(amount, 1000, &DECIMAL),
                );
                if binary.len() < decimal.len() {
                    binary
                } else {
                    decimal
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_come_out_as_the_api_server_stores_them() {
        for (resource, typed, stored) in [
            (CPU, "0.5", "500m"),
            (CPU, "2000m", "2"),
            (CPU, ".0001", "1m"),
            (CPU, "0.0", "0"),
            ("memory", "1024Mi", "1Gi"),
            ("memory", "1.5 GiB", "1536Mi"),
            ("memory", "600mi", "600Mi"),
            ("memory", "2000MB", "2G"),
            ("memory", "629145600", "600Mi"),
        ] {
            let read = Quantity::read(resource, typed).unwrap();
            assert_eq!(read.to_string(), stored, "{typed}");
            assert_eq!(Quantity::read(resource, stored), Ok(read));
        }
    }

    #[test]
    fn what_kubernetes_would_read_otherwise_than_meant_is_refused() {
        for (resource, typed) in [
            ("memory", "600m"),
            ("memory", "600"),
            ("memory", "-1Gi"),
            ("memory", "1.2.3Gi"),
            ("memory", "99999999999Ti"),
            (CPU, "500M"),
            (CPU, ""),
        ] {
            assert!(Quantity::read(resource, typed).is_err(), "{typed}");
        }
    }
}
