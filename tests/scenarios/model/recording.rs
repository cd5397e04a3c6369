//! A transcript of all that the charm does, for comparing two commits.
//!
//! With `RECORD_EFFECTS=DIR`, each test writes a file into `DIR`. A line is `WHAT` or
//! `WHAT = CONTENTS`, and those of reads begin with `read `. No line holds the name of a Rust type or
//! module, so moving code changes none.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, thread};

static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| env::var_os("RECORD_EFFECTS").map(PathBuf::from));

thread_local! {
    static FILE: RefCell<Option<BufWriter<File>>> = const { RefCell::new(None) };
    static CAPTURED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

fn create(name: &str) -> Option<BufWriter<File>> {
    let folder = FOLDER.as_ref()?;
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(name)));
    Some(BufWriter::new(file.expect(
        "RECORD_EFFECTS must name a folder that can be written",
    )))
}

/// Adds a line, which is not even formatted unless something is recording.
pub(super) fn record(line: impl FnOnce() -> String) {
    let is_wanted = FOLDER.is_some() || CAPTURED.with_borrow(Option::is_some);
    // A killed hook unwinds, where a killed process would do nothing more.
    if !is_wanted || thread::panicking() {
        return;
    }
    let line = without_uids(&line())
        .replace('\n', "\\n")
        .replace('\0', "\\0");
    FILE.with_borrow_mut(|file| {
        // The test harness names each thread after its test.
        let test = || create(thread::current().name().expect("a test's thread"));
        *file = file.take().or_else(test);
        if let Some(file) = file {
            writeln!(file, "{line}").unwrap();
        }
    });
    CAPTURED.with_borrow_mut(|lines| lines.as_mut().map(|lines| lines.push(line)));
}

/// Records `work` in a file of its own, for work that is not tied to one test or one thread.
pub fn in_file<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let outer = (FILE.replace(create(name)), CAPTURED.take());
    let result = work();
    FILE.set(outer.0);
    CAPTURED.set(outer.1);
    result
}

/// The lines that `work` adds, whether or not files are written.
pub fn lines_of(work: impl FnOnce()) -> Vec<String> {
    CAPTURED.set(Some(Vec::new()));
    work();
    CAPTURED.take().unwrap_or_default()
}

/// The charm gives each new Calico resource a random UUID.
fn without_uids(line: &str) -> String {
    const FIELD: &str = r#""uid":""#;
    const LENGTH: usize = 36;
    let parts = line.split(FIELD).map(|part| match part.find('"') {
        Some(LENGTH) if part.as_bytes()[8] == b'-' => format!("UUID{}", &part[LENGTH..]),
        _ => part.into(),
    });
    Vec::from_iter(parts).join(FIELD)
}
