//! `grace-period`: for how long a waiting status is given to pass by itself.

use jiff::SignedDuration;

use super::{Problem, Reader, text};

pub const DEFAULT: SignedDuration = SignedDuration::from_mins(5);
const LONGEST: SignedDuration = SignedDuration::from_hours(24);

pub fn read(reader: &Reader<'_>) -> Result<SignedDuration, Problem> {
    reader.read("grace-period", period)
}

fn period(text: &str) -> Result<SignedDuration, String> {
    let quoted = text::quote(text);
    match text {
        "" => Ok(DEFAULT),
        "0" => Ok(SignedDuration::ZERO),
        _ if text.parse::<f64>().is_ok() => Err(format!(
            "{quoted} has no unit; write a time such as 90s or 5m"
        )),
        _ => {
            let time = text.to_lowercase().parse().ok();
            time.filter(|time| (SignedDuration::ZERO..=LONGEST).contains(time))
                .ok_or_else(|| {
                    format!("{quoted} is not a time of up to 24h; write one such as 90s or 5m")
                })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_reads_the_same_however_it_is_spelled() {
        for text in [
            "",
            "5m",
            "5M",
            "5 min",
            "5 Minutes",
            "300s",
            "4m60s",
            "0h 5m",
            "PT5M",
            "00:05:00",
        ] {
            assert_eq!(period(text), Ok(DEFAULT), "{text}");
        }
        assert_eq!(period("0"), Ok(SignedDuration::ZERO));
    }

    #[test]
    fn a_bare_number_is_not_guessed_at() {
        assert!(period("5").unwrap_err().contains("no unit"));
        for text in ["-5m", "25h", "soon", "5m ago"] {
            assert!(period(text).unwrap_err().contains("up to 24h"), "{text}");
        }
    }
}
