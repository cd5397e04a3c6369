//! One spelling for a selector, so that respelling it writes nothing.

use std::collections::BTreeSet;

use crate::calico::selector::{Selector, Test};

const MAX_BYTES: usize = 4096;

pub fn canonical(text: &str) -> Result<String, String> {
    if text.len() > MAX_BYTES {
        return Err(format!(
            "this selector has over {MAX_BYTES} bytes; shorten it"
        ));
    }
    Ok(written(&text.replace('\n', " ").parse()?))
}

/// The parser wraps every operand in an "any" and an "all" of one.
fn unwrapped(selector: &Selector) -> &Selector {
    match selector {
        Selector::All(parts) | Selector::Any(parts) if parts.len() == 1 => unwrapped(&parts[0]),
        _ => selector,
    }
}

fn written(selector: &Selector) -> String {
    let joined = |parts: &[Selector], by| Vec::from_iter(parts.iter().map(operand)).join(by);
    match unwrapped(selector) {
        Selector::All(parts) if parts.is_empty() => "all()".into(),
        Selector::All(parts) => joined(parts, " && "),
        Selector::Any(parts) => joined(parts, " || "),
        Selector::Not(inner) => match unwrapped(inner) {
            Selector::Label(name, Test::OneOf(values)) => one_of(name, values, "!=", "not in"),
            inner => format!("!{}", operand(inner)),
        },
        Selector::Label(name, test) => match test {
            Test::Present => format!("has({name})"),
            Test::OneOf(values) => one_of(name, values, "==", "in"),
            Test::Contains(part) => format!("{name} contains {}", string(part)),
            Test::StartsWith(part) => format!("{name} starts with {}", string(part)),
            Test::EndsWith(part) => format!("{name} ends with {}", string(part)),
        },
    }
}

fn operand(selector: &Selector) -> String {
    match unwrapped(selector) {
        Selector::All(parts) | Selector::Any(parts) if !parts.is_empty() => {
            format!("({})", written(selector))
        }
        _ => written(selector),
    }
}

fn one_of(name: &str, values: &[String], for_one: &str, for_many: &str) -> String {
    let values: BTreeSet<_> = values.iter().map(|value| string(value)).collect();
    match Vec::from_iter(values).as_slice() {
        [only] => format!("{name} {for_one} {only}"),
        values => format!("{name} {for_many} {{{}}}", values.join(", ")),
    }
}

/// Calico has no escapes, so no value holds both kinds of quote.
fn string(value: &str) -> String {
    let quote = if value.contains('\'') { '"' } else { '\'' };
    format!("{quote}{value}{quote}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_come_out_as_one_that_means_the_same() {
        let cases = [
            ("", "all()"),
            ("((zone==\"a\"))", "zone == 'a'"),
            ("!(zone in {'a'})", "zone != 'a'"),
            ("zone notin{'b',\"a\",'b',}", "zone not in {'a', 'b'}"),
            ("has(a)||has(b)&&!has( c )", "has(a) || (has(b) && !has(c))"),
            (
                "!(has(a)||has(b))\n&& c startswith\"'\"",
                "!(has(a) || has(b)) && c starts with \"'\"",
            ),
        ];
        for (typed, expected) in cases {
            assert_eq!(canonical(typed).unwrap(), expected);
            assert_eq!(canonical(expected).unwrap(), expected);
        }
    }
}
