//! Calico's language for choosing things by their labels.

use std::collections::BTreeMap;
use std::str::FromStr;

use winnow::ascii::space0;
use winnow::combinator::{alt, delimited, opt, preceded, separated, terminated};
use winnow::error::ContextError;
use winnow::token::{take_till, take_while};
use winnow::{Parser, Result};

/// Bounds the parser's recursion.
const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    All(Vec<Selector>),
    Any(Vec<Selector>),
    Not(Box<Selector>),
    Label(String, Test),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    Present,
    OneOf(Vec<String>),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(labels)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(labels)),
            Self::Not(inner) => !inner.matches(labels),
            Self::Label(name, test) => labels.get(name).is_some_and(|value| match test {
                Test::Present => true,
                Test::OneOf(values) => values.contains(value),
                Test::Contains(part) => value.contains(part),
                Test::StartsWith(part) => value.starts_with(part),
                Test::EndsWith(part) => value.ends_with(part),
            }),
        }
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        if text.trim_matches([' ', '\t']).is_empty() {
            return Ok(Self::All(Vec::new()));
        }
        let mut whole = terminated(|input: &mut &str| disjunction(input, 0), space0);
        whole.parse(text).map_err(|error| {
            format!(
                "not a Calico selector from character {} on; write one such as rack == 'a'",
                error.offset() + 1
            )
        })
    }
}

fn word<'a>(text: &'static str) -> impl Parser<&'a str, &'a str, ContextError> {
    preceded(space0, text)
}

fn disjunction(input: &mut &str, depth: usize) -> Result<Selector> {
    let conjunction = separated(1.., |input: &mut &str| operand(input, depth), word("&&"));
    separated(1.., conjunction.map(Selector::All), word("||"))
        .map(Selector::Any)
        .parse_next(input)
}

fn operand(input: &mut &str, depth: usize) -> Result<Selector> {
    if depth > MAX_NESTING {
        return Err(ContextError::new());
    }
    alt((
        preceded(word("!"), |input: &mut &str| operand(input, depth + 1)).map(Selector::negated),
        delimited(
            word("("),
            |input: &mut &str| disjunction(input, depth + 1),
            word(")"),
        ),
        (alt((word("all("), word("global("))), word(")")).value(Selector::All(Vec::new())),
        delimited(word("has("), label, word(")")).map(|name| Selector::Label(name, Test::Present)),
        comparison,
    ))
    .parse_next(input)
}

fn comparison(input: &mut &str) -> Result<Selector> {
    let one = |value| Test::OneOf(vec![value]);
    let holds = alt((
        preceded(word("=="), string).map(one),
        preceded(word("in"), set),
        preceded(word("contains"), string).map(Test::Contains),
        preceded((word("starts"), word("with")), string).map(Test::StartsWith),
        preceded((word("ends"), word("with")), string).map(Test::EndsWith),
    ));
    let fails = alt((
        preceded(word("!="), string).map(one),
        preceded((word("not"), word("in")), set),
    ));
    let (name, (test, negated)) = (
        label,
        alt((
            holds.map(|test| (test, false)),
            fails.map(|test| (test, true)),
        )),
    )
        .parse_next(input)?;
    let selector = Selector::Label(name, test);
    Ok(if negated {
        selector.negated()
    } else {
        selector
    })
}

fn label(input: &mut &str) -> Result<String> {
    let name = take_while(1..=512, |c: char| {
        c.is_ascii_alphanumeric() || "_./-".contains(c)
    });
    preceded(space0, name).map(str::to_owned).parse_next(input)
}

fn string(input: &mut &str) -> Result<String> {
    let between = |quote: char| delimited(quote, take_till(0.., quote), quote);
    preceded(space0, alt((between('\''), between('"'))))
        .map(str::to_owned)
        .parse_next(input)
}

fn set(input: &mut &str) -> Result<Test> {
    let values = opt(terminated(
        separated(1.., string, word(",")),
        opt(word(",")),
    ));
    delimited(word("{"), values, word("}"))
        .map(|values| Test::OneOf(values.unwrap_or_default()))
        .parse_next(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_calico() {
        let labels = BTreeMap::from([
            ("rack".into(), "a1".into()),
            ("k8s.io/os".into(), "linux".into()),
        ]);
        let cases = [
            ("", true),
            ("all()", true),
            ("global()", true),
            ("has( k8s.io/os )", true),
            ("!has(rack)", false),
            ("zone != 'x'", true),
            ("zone not in {'x'}", true),
            ("rack in {\"a1\", 'b'}", true),
            ("rack in {}", false),
            (
                "rack starts with 'a' && rack ends with '1' && rack contains 'a1'",
                true,
            ),
            ("has(rack) || has(zone) && has(gpu)", true),
            ("(has(rack) || has(zone)) && has(gpu)", false),
        ];
        for (text, expected) in cases {
            assert_eq!(
                text.parse::<Selector>().unwrap().matches(&labels),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn what_calico_cannot_parse_is_refused() {
        let deep = "(".repeat(50_000);
        for text in [
            "rack = 'a'",
            "rack == a",
            "rack",
            "has(a) &&",
            "has (a)",
            "a == 'x",
            "all()\n",
            &deep,
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text:.20}");
        }
    }
}
