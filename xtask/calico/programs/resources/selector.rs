//! Calico's label selectors, evaluated as they are parsed.

use serde_json::Value;

/// Whether `labels` satisfy the selector, or nothing if it does not parse.
pub fn matches(selector: &str, labels: &Value) -> Option<bool> {
    let mut parser = Parser {
        rest: selector,
        labels,
    };
    let verdict = parser.any()?;
    parser.rest.trim().is_empty().then_some(verdict)
}

struct Parser<'a> {
    rest: &'a str,
    labels: &'a Value,
}

impl<'a> Parser<'a> {
    fn any(&mut self) -> Option<bool> {
        let mut verdict = self.all()?;
        while self.eat("||") {
            verdict |= self.all()?;
        }
        Some(verdict)
    }

    fn all(&mut self) -> Option<bool> {
        let mut verdict = self.term()?;
        while self.eat("&&") {
            verdict &= self.term()?;
        }
        Some(verdict)
    }

    fn term(&mut self) -> Option<bool> {
        if self.eat("!") {
            return Some(!self.term()?);
        }
        let verdict = if self.eat("(") {
            self.any()?
        } else if self.eat("all(") {
            true
        } else if self.eat("has(") {
            self.label()?.is_string()
        } else {
            return self.comparison();
        };
        self.eat(")").then_some(verdict)
    }

    fn comparison(&mut self) -> Option<bool> {
        let value = self.label()?.as_str();
        if self.eat("==") {
            Some(value == Some(self.quoted()?))
        } else if self.eat("!=") {
            Some(value != Some(self.quoted()?))
        } else if self.eat("in") {
            self.set_holds(value)
        } else if self.eat("not in") {
            Some(!self.set_holds(value)?)
        } else if self.eat("contains") {
            let part = self.quoted()?;
            Some(value.is_some_and(|value| value.contains(part)))
        } else if self.eat("starts with") {
            let part = self.quoted()?;
            Some(value.is_some_and(|value| value.starts_with(part)))
        } else if self.eat("ends with") {
            let part = self.quoted()?;
            Some(value.is_some_and(|value| value.ends_with(part)))
        } else {
            None
        }
    }

    fn set_holds(&mut self, value: Option<&str>) -> Option<bool> {
        self.eat("{").then_some(())?;
        let mut found = false;
        while let Some(member) = self.quoted() {
            found |= value == Some(member);
            if !self.eat(",") {
                break;
            }
        }
        self.eat("}").then_some(found)
    }

    fn label(&mut self) -> Option<&'a Value> {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || "_./-".contains(c));
        let name = &text[..text.len() - self.rest.len()];
        (!name.is_empty()).then_some(&self.labels[name])
    }

    fn quoted(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote))?;
        let (text, rest) = self.rest.split_once(quote)?;
        self.rest = rest;
        Some(text)
    }

    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_evaluated_or_refused() {
        let labels = serde_json::json!({"rack": "r1", "kubernetes.io/os": "linux"});
        for (selector, verdict) in [
            ("all()", Some(true)),
            ("!all()", Some(false)),
            ("rack == 'r1' && !has(zone)", Some(true)),
            ("zone != \"a\"", Some(true)),
            ("has(rack) || has(zone) && has(row)", Some(true)),
            ("(has(rack) || has(zone)) && has(row)", Some(false)),
            ("rack not in {'r0', 'r1'}", Some(false)),
            ("kubernetes.io/os starts with 'lin'", Some(true)),
            ("rack = 'r1'", None),
            ("rack == r1", None),
            ("all() all()", None),
        ] {
            assert_eq!(matches(selector, &labels), verdict, "{selector}");
        }
    }
}
