use jiff::SignedDuration;

use super::text;

pub const DEFAULT: SignedDuration = SignedDuration::from_mins(5);
const LONGEST: SignedDuration = SignedDuration::from_hours(24);

pub fn read(text: &str) -> Result<SignedDuration, String> {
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
            assert_eq!(read(text), Ok(DEFAULT), "{text}");
        }
        assert_eq!(read("0"), Ok(SignedDuration::ZERO));
    }

    #[test]
    fn a_bare_number_is_not_guessed_at() {
        assert!(read("5").unwrap_err().contains("no unit"));
        for text in ["-5m", "25h", "soon", "5m ago"] {
            assert!(read(text).unwrap_err().contains("up to 24h"), "{text}");
        }
    }
}
