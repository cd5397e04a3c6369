//! Single values, as people type and paste them.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

const DOUBLE_QUOTES: [char; 5] = ['“', '”', '„', '«', '»'];
const SINGLE_QUOTES: [char; 3] = ['‘', '’', '‚'];

pub fn has_typographic_quotes(text: &str) -> bool {
    text.contains(DOUBLE_QUOTES) || text.contains(SINGLE_QUOTES)
}

/// Undoes what editors, browsers and shells do to text: odd spaces, line ends and quotes, and one
/// layer of quoting too many.
pub fn tidy(raw: &str) -> String {
    let plain = |c: char| match c {
        '\u{feff}' | '\u{200b}'..='\u{200d}' | '\u{2060}' => None,
        '\r' | '\n' => Some('\n'),
        c if DOUBLE_QUOTES.contains(&c) => Some('"'),
        c if SINGLE_QUOTES.contains(&c) => Some('\''),
        c if c.is_whitespace() => Some(' '),
        c => Some(c),
    };
    let text: String = raw
        .replace("\r\n", "\n")
        .chars()
        .filter_map(plain)
        .collect();
    let inside = |quote: char| {
        let inner = text.trim().strip_prefix(quote)?.strip_suffix(quote)?;
        // In `"a", "b"` the outer quotes are not a pair.
        (!inner.contains(quote) || inner.trim_start().starts_with(['[', '{'])).then_some(inner)
    };
    let text = inside('"')
        .or_else(|| inside('\''))
        .unwrap_or(&text)
        .trim_end();
    // The first line of a YAML block must keep its indentation.
    let first_line = text[..text.len() - text.trim_start().len()]
        .rfind('\n')
        .map_or(0, |at| at + 1);
    if text.trim_start().contains('\n') {
        &text[first_line..]
    } else {
        text.trim_start()
    }
    .into()
}

/// For a message: short, and with nothing unprintable.
pub fn quote(text: &str) -> String {
    let shown: String = text.chars().take(48).flat_map(char::escape_debug).collect();
    format!(
        "'{shown}{}'",
        if text.chars().count() > 48 { "..." } else { "" }
    )
}

/// A word with case and joiners taken out, for comparing: `Cross-Subnet` is `crosssubnet`.
pub fn fold(word: &str) -> String {
    word.chars()
        .filter(|c| !" -_".contains(*c))
        .flat_map(char::to_lowercase)
        .collect()
}

/// The items of a plain list, whatever separates them. A YAML or JSON list reads the same.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    let separator = |c: char| c.is_whitespace() || ",;[]\"'".contains(c);
    text.split(separator)
        .filter(|item| !item.is_empty() && *item != "-")
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match fold(text).as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{} is not true or false", quote(text))),
    }
}

/// Some tools read a leading zero as octal, so `010` could be 8 or 10. `007` and `08` are safe.
fn decimal(digits: &str) -> Result<u64, String> {
    let value = digits
        .parse()
        .map_err(|_| format!("{} is not a whole number", quote(digits)))?;
    match u64::from_str_radix(digits, 8) {
        Ok(octal) if digits.starts_with('0') && octal != value => Err(format!(
            "{digits} could mean {value} or {octal}; drop the leading zero"
        )),
        _ => Ok(value),
    }
}

pub fn number<T>(text: &str, range: std::ops::RangeInclusive<T>) -> Result<T, String>
where
    T: TryFrom<i128> + PartialOrd + std::fmt::Display,
{
    let digits = text.trim().to_ascii_lowercase().replace('_', "");
    let (sign, digits) = digits
        .strip_prefix('-')
        .map_or((1, digits.as_str()), |rest| (-1, rest));
    let magnitude = match digits
        .strip_prefix("0x")
        .map(|hex| u64::from_str_radix(hex, 16))
    {
        Some(Ok(value)) => value,
        _ => decimal(digits)?,
    };
    let value = T::try_from(sign * i128::from(magnitude))
        .ok()
        .filter(|value| range.contains(value));
    value.ok_or_else(|| {
        format!(
            "{} is out of range; use {} to {}",
            quote(text),
            range.start(),
            range.end()
        )
    })
}

/// Plain, with `AS` before it, or dotted: `65000.10` is 65000 × 65536 + 10.
pub fn as_number(text: &str) -> Result<u32, String> {
    let lower = text.trim().to_ascii_lowercase();
    let bare = lower.strip_prefix("as").unwrap_or(&lower).trim_start();
    let Some((high, low)) = bare.split_once('.') else {
        return number(bare, 1..=u32::MAX);
    };
    let value = number(high, 0..=0xffff_u32)? << 16 | number(low, 0..=0xffff_u32)?;
    number(&value.to_string(), 1..=u32::MAX)
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    let bare = text.trim().trim_start_matches('[').trim_end_matches(']');
    let invalid = || format!("{} is not an IP address such as 10.0.0.1", quote(text));
    if bare.contains(':') {
        return bare
            .parse()
            .map(|ip: IpAddr| ip.to_canonical())
            .map_err(|_| invalid());
    }
    let is_digits =
        |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts: [&str; 4] = Vec::from_iter(bare.split('.'))
        .try_into()
        .map_err(|_| invalid())?;
    if !parts.iter().all(is_digits) {
        return Err(invalid());
    }
    let mut octets = [0; 4];
    for (octet, part) in octets.iter_mut().zip(parts) {
        let value = decimal(part).map_err(|cause| format!("in {}, {cause}", quote(text)))?;
        *octet = value.try_into().map_err(|_| invalid())?;
    }
    Ok(Ipv4Addr::from(octets).into())
}

/// Keeps any host bits. The length may be written as a netmask.
pub fn range(text: &str) -> Result<IpNet, String> {
    let invalid = || format!("{} is not a range such as 10.1.0.0/16", quote(text));
    let (ip, length) = text.split_once('/').ok_or_else(invalid)?;
    let ip = address(ip)?;
    let range = match length.trim().parse() {
        Ok(length) => IpNet::new(ip, length),
        Err(_) => IpNet::with_netmask(ip, address(length).map_err(|_| invalid())?),
    };
    range.map_err(|_| invalid())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_text_is_tidied() {
        assert_eq!(tidy("\u{feff} “Always”\u{a0}\r\n"), "Always");
        assert_eq!(tidy("'[{a: 'b'}]'"), "[{a: 'b'}]");
        assert_eq!(tidy("\"a\", \"b\""), "\"a\", \"b\"");
        assert_eq!(tidy("\r\n  a: 1\r\n  b: 2\r\n"), "  a: 1\n  b: 2");
    }

    #[test]
    fn other_spellings_of_a_number_are_that_number() {
        for text in [
            "65000", "AS65000", "as 65000", "65_000", "+65000", "0xFDE8", "0.65000",
        ] {
            assert_eq!(as_number(text), Ok(65000), "{text}");
        }
        assert_eq!(as_number("65000.10"), Ok(4_259_840_010));
        assert_eq!(as_number("65000.1"), Ok(4_259_840_001));
        for text in [
            "0",
            "0.0",
            "-1",
            "4294967296",
            "1.65536",
            "6.5e4",
            "065000",
            "",
        ] {
            assert!(as_number(text).is_err(), "{text}");
        }
    }

    #[test]
    fn other_spellings_of_a_range_are_that_range() {
        let read = |text| range(text).map(|range| range.to_string());
        assert_eq!(
            read("192.168.001.000/255.255.255.0").unwrap(),
            "192.168.1.0/24"
        );
        assert_eq!(read("FD00:C00B:0001:0::/112").unwrap(), "fd00:c00b:1::/112");
        assert!(
            read("192.168.010.0/24")
                .unwrap_err()
                .contains("could mean 10 or 8")
        );
        for text in [
            "10.0.0.0",
            "10.0.0/8",
            "10.0.0.0/33",
            "10.0.0.256/8",
            "10.0.0.0/255.0.255.0",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
