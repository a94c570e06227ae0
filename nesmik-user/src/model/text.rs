//! Text that comes from users, and text that goes to them.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a file that a user has written, with `\n` for every kind of line end. `what` names it in errors.
pub fn read_text(path: &Path, what: &str) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the {what} {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{} is larger than the 16 MiB that a {what} may have",
        path.display()
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Makes a name from someone else's program safe for a terminal or a line of text.
pub fn printable(name: &str) -> String {
    name.chars().fold(String::with_capacity(name.len()), |mut text, letter| {
        if letter.is_control() {
            text.extend(letter.escape_default())
        } else {
            text.push(letter)
        }
        text
    })
}

/// In the largest unit that fits, cut to two decimals, as TALP writes it.
pub fn duration(nanos: super::Nanos) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "us")];
    let (size, unit) = units.into_iter().find(|(size, _)| nanos >= *size).unwrap_or((1, "ns"));
    match (nanos / size, nanos % size * 100 / size) {
        (whole, 0) => format!("{whole} {unit}"),
        (whole, hundredths) => format!("{whole}.{hundredths:02} {unit}"),
    }
}

/// Writes ascending numbers as `0-3,7`.
pub fn number_list(numbers: impl IntoIterator<Item = u32>) -> String {
    use itertools::Itertools;
    let runs = numbers
        .into_iter()
        .map(|it| (it, it))
        .coalesce(|a, b| if b.0 <= a.1.saturating_add(1) { Ok((a.0, b.1)) } else { Err((a, b)) });
    runs.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") }).join(",")
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    let text = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.into() };
    humantime::parse_duration(&text).map_err(|error| format!("{error}; write it like 30s, 500ms or 2h"))
}
