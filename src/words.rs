//! Lists and times as statuses and logs show them.

use std::fmt::Display;

/// How many of a kind a status names.
pub const NAMED: usize = 3;

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    texts(items).join(separator)
}

pub fn texts(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// A list that fits in a status, however large the cluster.
pub fn name_some(names: impl IntoIterator<Item = impl Display>) -> String {
    let names = texts(names);
    match names.split_at_checked(NAMED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

pub fn one_line(text: &str) -> String {
    join(text.replace(char::is_control, " ").split_whitespace(), " ")
}

pub fn minute(time: jiff::Timestamp) -> impl Display {
    time.strftime("%Y-%m-%d %H:%M UTC")
}
