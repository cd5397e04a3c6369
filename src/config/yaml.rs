//! The YAML inside options, as a tree of text.
//!
//! It is built from the parser's events because the usual loaders lose what matters here: they
//! turn the AS number `65000.10` into a float, let the last of two equal keys win, forget where a
//! value stood, and expand aliases without a limit that we can state.

use std::collections::{HashMap, HashSet};
use std::net::Ipv6Addr;

use granit_parser::{Event, Parser, ScalarStyle, Span};

use super::MAX_OPTION_BYTES;
use super::text::{fold, hints_at_password, is_nothing, quote};

/// The deepest option, an affinity in `pod-settings`, has ten levels.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Node {
    value: Value,
    line: usize,
    column: usize,
}

#[derive(Clone, Debug)]
enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

pub fn parse(text: &str) -> Result<Node, String> {
    build(text, 0).or_else(|fault| {
        // On a command line, people leave the outer brackets off `0: a, 1: b` and `{..}, {..}`.
        let wrapped = match text.chars().next() {
            _ if text.contains('\n') => return Err(fault),
            Some('{') => format!("[{text}]"),
            Some(first) if first.is_alphanumeric() || "\"'".contains(first) => {
                format!("{{{text}}}")
            }
            _ => return Err(fault),
        };
        build(&wrapped, 1).map_err(|_| fault)
    })
}

/// `added` is how many characters at the start of the line the operator did not type.
fn build(text: &str, added: usize) -> Result<Node, String> {
    let events = Parser::new_from_str(text).map(|event| {
        event.map_err(|error| {
            let (line, column) = (error.marker().line(), error.marker().col() + 1);
            format!(
                "line {line}, column {column}: {}; mend the YAML there",
                error.info()
            )
        })
    });
    let mut builder = Builder {
        events,
        anchors: HashMap::new(),
        size: text.len(),
        added,
    };
    let first = builder.next(0)?;
    match builder.next(0)? {
        Some(second) => Err(second.fault("a second YAML document begins; join the two")),
        None => Ok(first.unwrap_or(Node {
            value: Value::Null,
            line: 1,
            column: 1,
        })),
    }
}

struct Builder<I> {
    events: I,
    anchors: HashMap<usize, Node>,
    /// The bytes of the text, and of every copy that an anchor or an alias makes.
    size: usize,
    added: usize,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), String>>> Builder<I> {
    /// `None` at the end of the enclosing list, map or text.
    fn next(&mut self, depth: usize) -> Result<Option<Node>, String> {
        while let Some((event, span)) = self.events.next().transpose()? {
            let mut node = Node {
                value: Value::Null,
                line: span.start.line(),
                column: span.start.col() + 1 - self.added.min(span.start.col()),
            };
            let mut anchor = 0;
            match event {
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => break,
                Event::SequenceStart(..) | Event::MappingStart(..) if depth >= MAX_DEPTH => {
                    return Err(node.too_deep());
                }
                // Read as a tag, the selector `!has(gpu)` would be no selector at all.
                Event::Scalar(.., Some(tag))
                | Event::SequenceStart(.., Some(tag))
                | Event::MappingStart(.., Some(tag))
                    if !tag.is_yaml_core_schema() =>
                {
                    return Err(
                        node.fault("YAML takes a leading ! for a tag; put the value in quotes")
                    );
                }
                Event::Scalar(text, style, id, _) => {
                    if !is_nothing(&text) || style != ScalarStyle::Plain {
                        node.value = Value::Text(text.trim().into());
                    }
                    anchor = id;
                }
                Event::SequenceStart(_, id, _) => {
                    node.value = Value::List(self.children(depth)?);
                    anchor = id;
                }
                Event::MappingStart(_, id, _) => {
                    node.value = Value::Map(merged(self.children(depth)?)?);
                    anchor = id;
                }
                Event::Alias(id) => {
                    let original = self.anchors.get(&id).ok_or_else(|| {
                        node.fault("an alias refers to itself; write the value out")
                    })?;
                    node.value = original.value.clone();
                    self.count_copy(&node, depth)?;
                }
                Event::UnresolvedAlias(_) => {
                    return Err(
                        node.fault("this alias has no anchor; add one, or put the value in quotes")
                    );
                }
                _ => continue,
            }
            if anchor != 0 {
                self.count_copy(&node, depth)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, String> {
        std::iter::from_fn(|| self.next(depth + 1).transpose()).collect()
    }

    fn count_copy(&mut self, node: &Node, depth: usize) -> Result<(), String> {
        let (size, height) = node.measure();
        self.size += size;
        if self.size > MAX_OPTION_BYTES {
            return Err(node.fault(format!(
                "aliases repeat it to over {MAX_OPTION_BYTES} bytes; use fewer"
            )));
        }
        if depth + height > MAX_DEPTH {
            Err(node.too_deep())
        } else {
            Ok(())
        }
    }
}

/// Pairs up keys and values, and takes in the maps named under `<<`, whose keys yield to the others.
fn merged(children: Vec<Node>) -> Result<Vec<(Node, Node)>, String> {
    let mut children = children.into_iter();
    let pairs = std::iter::from_fn(|| Some(unglued(children.next()?, children.next()?)));
    let (merges, mut own): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| key.text() == Ok("<<"));
    if !merges.is_empty() {
        let mut keys: HashSet<_> = own.iter().map(|(key, _)| key.to_text()).collect();
        for source in merges.iter().flat_map(|(_, sources)| sources.items()) {
            own.extend(
                source
                    .entries()?
                    .iter()
                    .filter(|(key, _)| keys.insert(key.to_text()))
                    .cloned(),
            );
        }
    }
    Ok(own)
}

/// To YAML, `{a:1}` is the key `a:1` with no value. No key of ours has a colon, but an IPv6 range.
fn unglued(key: Node, value: Node) -> (Node, Node) {
    let (Value::Text(text), Value::Null) = (&key.value, &value.value) else {
        return (key, value);
    };
    let ipv6 = text.split_once('/').map(|(address, _)| address);
    let start = ipv6
        .filter(|address| address.parse::<Ipv6Addr>().is_ok())
        .map_or(0, str::len);
    let Some(colon) = text[start..].find(':').map(|offset| start + offset) else {
        return (key, value);
    };
    let part = |from: usize, to: usize| Node {
        value: Value::Text(text[from..to].trim_matches([' ', '"', '\'']).into()),
        line: key.line,
        column: key.column + from,
    };
    (part(0, colon), part(colon + 1, text.len()))
}

impl Node {
    pub fn fault(&self, text: impl std::fmt::Display) -> String {
        format!("line {}, column {}: {text}", self.line, self.column)
    }

    fn too_deep(&self) -> String {
        self.fault(format!("nested more than {MAX_DEPTH} deep; flatten it"))
    }

    /// Its size in bytes if written out tersely, and its levels of nesting.
    fn measure(&self) -> (usize, usize) {
        let children: Vec<&Node> = match &self.value {
            Value::Null => return (1, 0),
            Value::Text(text) => return (text.len() + 1, 0),
            Value::List(items) => items.iter().collect(),
            Value::Map(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .collect(),
        };
        let measures = children.into_iter().map(Self::measure);
        measures.fold((2, 1), |(size, height), child| {
            (size + child.0, height.max(child.1 + 1))
        })
    }

    pub fn text(&self) -> Result<&str, String> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Err(self.fault("a value is missing; add one or remove the entry")),
            _ => Err(self.fault("expected one value, not a list or a map; give one")),
        }
    }

    /// Reads a single value, and says where it stood if it is wrong.
    pub fn read<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T, String> {
        read(self.text()?).map_err(|cause| self.fault(cause))
    }

    /// As the text of an option: a single value as it is, anything else as JSON.
    pub fn to_text(&self) -> String {
        let nested = |node: &Node| match &node.value {
            Value::Null => "null".into(),
            Value::Text(text) => serde_json::json!(text).to_string(),
            _ => node.to_text(),
        };
        match &self.value {
            Value::Null => String::new(),
            Value::Text(text) => text.clone(),
            Value::List(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(nested)).join(", "))
            }
            Value::Map(entries) => {
                let pairs = entries
                    .iter()
                    .map(|(key, value)| format!("{}: {}", nested(key), nested(value)));
                format!("{{{}}}", Vec::from_iter(pairs).join(", "))
            }
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    /// Nothing is an empty list, and one thing is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::Null => &[],
            Value::Map(entries) if entries.is_empty() => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Nothing is an empty map.
    pub fn entries(&self) -> Result<&[(Node, Node)], String> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::List(items) if items.is_empty() => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.fault("expected a map; write KEY: VALUE, with a space after the colon")),
        }
    }

    /// The values under these keys, which may be spelled in any case and with any joiner.
    pub fn record<const N: usize>(&self, keys: [&str; N]) -> Result<[Option<&Node>; N], String> {
        let expected = || format!("use the keys {}", keys.join(", "));
        let entries = self
            .entries()
            .map_err(|cause| format!("{cause}; {}", expected()))?;
        let mut found = [None; N];
        for (key, value) in entries {
            let name = key.text()?;
            let Some(index) = keys.iter().position(|known| fold(known) == fold(name)) else {
                // A comma in a password makes a key of the rest of it.
                let near_password = entries
                    .iter()
                    .any(|(key, _)| key.text().is_ok_and(hints_at_password));
                let shown = if near_password {
                    "this".into()
                } else {
                    quote(name)
                };
                return Err(key.fault(format!("{shown} is not a key here; {}", expected())));
            };
            if found[index].replace(value).is_some() {
                return Err(key.fault(format!("{} is given twice; remove one", keys[index])));
            }
        }
        Ok(found.map(|node| node.filter(|node| !matches!(node.value, Value::Null))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn as_json(text: &str) -> String {
        parse(text).unwrap().to_text()
    }

    #[test]
    fn values_keep_their_text() {
        assert_eq!(
            as_json("{a: 65000.10, 0: [fd00::1, ~]}"),
            r#"{"a": "65000.10", "0": ["fd00::1", null]}"#
        );
    }

    #[test]
    fn aliases_and_merges_work_within_the_limit() {
        assert_eq!(
            as_json("[&p {a: 1, b: 2}, {<<: *p, b: 3}]"),
            r#"[{"a": "1", "b": "2"}, {"b": "3", "a": "1"}]"#
        );
    }

    #[test]
    fn aliases_are_no_way_round_the_limits() {
        let layers = |width: usize| -> String {
            let layer = |n: usize| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width));
            std::iter::once("- &a0 x\n".into())
                .chain((1..40).map(layer))
                .collect()
        };
        assert!(parse(&layers(9)).unwrap_err().contains("aliases repeat"));
        assert!(
            parse(&layers(1))
                .unwrap_err()
                .contains("nested more than 16")
        );
        assert!(parse("&a [*a]").is_err());
        assert!(parse(&"[".repeat(500_000)).is_err());
    }

    #[test]
    fn a_fault_says_where() {
        let list = parse("- {a: 1}\n- {A: 1, a: 2}").unwrap();
        let fault = list.items()[1].record(["a"]).unwrap_err();
        assert_eq!(fault, "line 2, column 10: a is given twice; remove one");
    }
}
