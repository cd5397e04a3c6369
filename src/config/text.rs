//! Single values, as people type and paste them.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::MAX_ITEMS;

const DOUBLE_QUOTES: [char; 5] = ['“', '”', '„', '«', '»'];
const SINGLE_QUOTES: [char; 3] = ['‘', '’', '‚'];

pub fn has_typographic_quotes(text: &str) -> bool {
    text.contains(DOUBLE_QUOTES) || text.contains(SINGLE_QUOTES)
}

/// Undoes what editors, browsers and shells do to text: odd spaces, dashes, line ends and quotes,
/// and one layer of quoting too many.
pub fn tidy(raw: &str) -> String {
    let plain = |c: char| match c {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}' => {
            None
        }
        '\r' | '\n' | '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        // The full-width forms of ASCII, which East Asian keyboards type.
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0),
        c if DOUBLE_QUOTES.contains(&c) => Some('"'),
        c if SINGLE_QUOTES.contains(&c) => Some('\''),
        c if c.is_whitespace() => Some(' '),
        c => Some(c),
    };
    let decoded = serde_json::from_str::<String>(raw);
    let text: String = decoded
        .as_deref()
        .unwrap_or(raw)
        .replace("\r\n", "\n")
        // A tab is two columns, so that a line indented by one lines up under `- `.
        .replace("-\t", "- ")
        .replace('\t', "  ")
        .chars()
        .filter_map(plain)
        .collect();
    let inside = |quote: char| {
        let inner = text.trim().strip_prefix(quote)?.strip_suffix(quote)?;
        // In `"a", "b"` the outer quotes are not a pair.
        (!inner.contains(quote) || inner.trim_start().starts_with(['[', '{'])).then_some(inner)
    };
    let fenced = text
        .trim()
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    let text = fenced
        .and_then(|block| Some(block.split_once('\n')?.1))
        .or_else(|| inside('"'))
        .or_else(|| inside('\''))
        .or_else(|| inside('`'))
        .unwrap_or(&text)
        .trim_end();
    // The first line of a YAML block must keep its indentation.
    let first_line = text[..text.len() - text.trim_start().len()]
        .rfind('\n')
        .map_or(0, |end| end + 1);
    if text.trim_start().contains('\n') {
        &text[first_line..]
    } else {
        text.trim_start()
    }
    .into()
}

/// Text as a message may show it: short, printable, and withheld if it may hold a password.
pub fn quote(text: &str) -> String {
    const SHOWN: usize = 48;
    if hints_at_password(text) {
        return "this text".into();
    }
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let shown: String = text.chars().take(SHOWN).map(printable).collect();
    let rest = text.chars().nth(SHOWN).map_or("", |_| "...");
    format!("'{shown}{rest}'")
}

pub fn hints_at_password(text: &str) -> bool {
    let lower = text.to_lowercase();
    ["@", "pass", "pwd", "secret", "token", "auth", "md5"]
        .iter()
        .any(|hint| lower.contains(hint))
}

/// What YAML, JSON and templates write for no value.
pub fn is_nothing(text: &str) -> bool {
    ["", "~", "null", "none"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
}

/// A word with case and joiners taken out, for comparing: `Cross-Subnet` is `crosssubnet`.
pub fn fold(word: &str) -> String {
    word.chars()
        .filter(|c| !" -_".contains(*c))
        .flat_map(char::to_lowercase)
        .collect()
}

/// The items of a plain list, whatever separates them. A YAML or JSON list reads the same.
pub fn items(text: &str) -> Result<Vec<String>, String> {
    let separator = |c: char| c.is_whitespace() || ",;[]{}\"'".contains(c);
    let words = text
        .lines()
        .filter_map(|line| line.split('#').next())
        .flat_map(|line| line.split(separator))
        .filter(|word| !word.chars().all(|c| c == '-'));
    let mut items: Vec<String> = Vec::new();
    for word in words {
        match items.last_mut() {
            Some(last) if last.ends_with('/') || word.starts_with('/') => last.push_str(word),
            _ => items.push(word.into()),
        }
    }
    if items.len() > MAX_ITEMS {
        return Err(format!(
            "there are more than {MAX_ITEMS} ranges; use fewer, wider ones"
        ));
    }
    Ok(items)
}

/// The first `ADDRESS - ADDRESS`, whose dash `items` would take for a list's.
pub fn span_of_addresses(text: &str) -> Option<String> {
    let is_separator = |c: char| c.is_whitespace() || ",;[]{}\"'".contains(c);
    let is_dash = |word: &str| word.chars().all(|c| c == '-');
    let mut lines = Vec::from_iter(text.lines().map(|line| {
        let words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split(is_separator);
        Vec::from_iter(words.filter(|word| !word.is_empty()))
    }));
    // Only in a YAML list does a line's end mean anything.
    if !lines
        .iter()
        .any(|words| words.first().is_some_and(|first| is_dash(first)))
    {
        lines = vec![lines.concat()];
    }
    lines.iter().find_map(|words| {
        // A YAML list that has lost its line ends begins with a dash, and is of ranges.
        let is_list = is_dash(words.first()?);
        let is_end = |word: &str| address(word).is_ok() || (!is_list && range(word).is_ok());
        let is_span = |three: &&[&str]| is_dash(three[1]) && is_end(three[0]) && is_end(three[2]);
        Some(words.windows(3).find(is_span)?.join(" "))
    })
}

/// The items of a plain list in an action's parameter, which no `Reader` has tidied.
pub fn words(list: &str) -> Result<Vec<String>, String> {
    items(&tidy(list))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "enabled" | "1" => Ok(true),
        "false" | "no" | "off" | "disabled" | "0" => Ok(false),
        _ => Err(quote(text) + " is not a switch; use true or false"),
    }
}

/// One of some words, in any case and with any joiner.
pub fn choice<'a>(text: &str, choices: &[&'a str]) -> Result<&'a str, String> {
    let found = choices.iter().find(|choice| fold(choice) == fold(text));
    let unknown = || {
        format!(
            "{} is not a choice; use one of {}",
            quote(text),
            choices.join(", ")
        )
    };
    found.copied().ok_or_else(unknown)
}

/// Some tools read a leading zero as octal, so `010` could be 8 or 10. `007` and `08` are safe.
fn check_not_octal(digits: &str) -> Result<(), String> {
    match (digits.parse::<u64>(), u64::from_str_radix(digits, 8)) {
        (Ok(value), Ok(octal)) if digits.starts_with('0') && octal != value => Err(format!(
            "{} could mean {value} or {octal}; drop the leading zero",
            quote(digits)
        )),
        _ => Ok(()),
    }
}

pub fn number<T>(text: &str, range: std::ops::RangeInclusive<T>) -> Result<T, String>
where
    T: TryFrom<i128> + PartialOrd + std::fmt::Display,
{
    let digits = text.trim().to_ascii_lowercase().replace('_', "");
    check_not_octal(digits.trim_start_matches(['+', '-']))?;
    let value = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).map(i128::from),
        None => digits.parse(),
    };
    let value = value.ok().and_then(|value| T::try_from(value).ok());
    value.filter(|value| range.contains(value)).ok_or_else(|| {
        let (least, most) = (range.start(), range.end());
        format!(
            "{} is not a whole number in range; use {least} to {most}",
            quote(text)
        )
    })
}

/// Plain, with `AS` before it, or dotted: `65000.10` is 65000 × 65536 + 10.
pub fn as_number(text: &str) -> Result<u32, String> {
    let lower = text.trim().to_ascii_lowercase();
    let bare = lower.strip_prefix("asn").or(lower.strip_prefix("as"));
    let bare = bare.unwrap_or(&lower).trim_start();
    let Some((high, low)) = bare.split_once('.') else {
        return number(bare, 1..=u32::MAX);
    };
    let half = |digits| {
        number(digits, 0..=0xffff_u32).map_err(|cause| format!("in {}, {cause}", quote(text)))
    };
    match (half(high)?, half(low)?) {
        (0, 0) => number("0", 1..=u32::MAX),
        // Tools that hold numbers as floats write a plain one this way.
        (high, 0) => Err(format!(
            "{} could mean {high} or {}; write one of those",
            quote(text),
            high << 16
        )),
        (high, low) => Ok(high << 16 | low),
    }
}

/// A Juju secret's. `None` for empty text.
pub fn secret_uri(text: &str) -> Result<Option<String>, String> {
    let lower = text.to_lowercase();
    let rest = lower.strip_prefix("secret:").unwrap_or(&lower);
    let id = rest.rsplit('/').next().unwrap_or(rest);
    match id.len() {
        _ if text.is_empty() => Ok(None),
        20 if id.chars().all(|c| matches!(c, '0'..='9' | 'a'..='v')) => {
            Ok(Some(format!("secret:{id}")))
        }
        _ => Err("it is not a secret's URI; use the one that juju add-secret prints".into()),
    }
}

pub fn address(text: &str) -> Result<IpAddr, String> {
    let bare = text.trim().trim_start_matches('[').trim_end_matches(']');
    let invalid = || quote(text) + " is not an IP address; write one like 10.0.0.1";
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
        check_not_octal(part).map_err(|cause| format!("in {}, {cause}", quote(text)))?;
        *octet = part.parse().map_err(|_| invalid())?;
    }
    Ok(Ipv4Addr::from(octets).into())
}

/// Keeps any host bits. The length may be written as a netmask.
pub fn range(text: &str) -> Result<IpNet, String> {
    let invalid = || quote(text) + " is not a range; write one like 10.1.0.0/16";
    let (ip, length) = text.split_once('/').ok_or_else(invalid)?;
    let (written_as_ipv6, ip) = (ip.contains(':'), address(ip)?);
    if written_as_ipv6 && ip.is_ipv4() {
        return Err(invalid());
    }
    let range = match length.trim().parse() {
        Ok(length) => IpNet::new(ip, length),
        Err(_) => IpNet::with_netmask(ip, address(length).map_err(|_| invalid())?),
    };
    range.map_err(|_| invalid())
}

/// A range, or one address that stands for itself. Host bits leave it open which was meant.
pub fn range_or_address(text: &str) -> Result<IpNet, String> {
    let range = match text.contains('/') {
        true => range(text)?,
        false => address(text)?.into(),
    };
    if matches!(range.addr(), IpAddr::V4(ip) if ip.octets()[0] == 255) {
        Err(format!(
            "{} looks like a netmask; write ADDRESS/LENGTH",
            range.addr()
        ))
    } else if range != range.trunc() {
        let (whole, single) = (range.trunc(), IpNet::from(range.addr()));
        Err(format!(
            "{range} has host bits set; write {whole} or {single}"
        ))
    } else {
        Ok(range)
    }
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
