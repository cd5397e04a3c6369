//! Keeps what the charm logs, apart for each test's thread.

use std::cell::RefCell;

use log::{LevelFilter, Log, Metadata, Record};

use super::recording;

thread_local! {
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Capture;

impl Log for Capture {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = format!("{} {}", record.level(), record.args());
        recording::record(|| format!("log {line}"));
        LINES.with_borrow_mut(|lines| lines.push(line));
    }

    fn flush(&self) {}
}

/// Gives the lines that `work` logged.
pub fn during<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    if log::set_logger(&Capture).is_ok() {
        log::set_max_level(LevelFilter::Trace);
    }
    while log::max_level() == LevelFilter::Off {
        std::thread::yield_now();
    }
    let outer = LINES.take();
    (work(), LINES.replace(outer))
}
