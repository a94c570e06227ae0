//! What we tell the user along the way. All of it goes to stderr, and none of it fails if that is closed.

use std::fmt::Display;
use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn print(text: impl Display) {
    // In one write, so that the program's own output cannot land within it.
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn say(message: impl Display) {
    print(format_args!("nesmik-trace: {message}"));
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {}", crate::model::printable(&message.to_string())));
}

/// Shows only on a terminal, and clears itself.
pub fn bar(template: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("our templates are valid");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn bytes(total: u64) -> ProgressBar {
    /// Less than this is converted in the blink of an eye.
    const MIN_BYTES: u64 = 1 << 20;
    if total < MIN_BYTES { ProgressBar::hidden() } else { bar("converting {wide_bar} {percent}%, {eta} left", total) }
}
