//! Helps with a pattern that has found nothing.

use itertools::Itertools;

use super::{Loaded, Selector};
use crate::model::Pattern;
use crate::symbols::source_name;

const MAX_FILES_NAMED: usize = 6;
const MAX_SUGGESTIONS: usize = 3;
const MIN_LIKENESS: f64 = 0.6;
/// Comparing takes quadratic time.
const MAX_COMPARED_BYTES: usize = 128;

/// Says where the pattern looked, and what it nearly matches.
pub fn explain_unmatched(pattern: &Pattern, files: &[&Loaded]) -> String {
    let searched: Vec<_> = files.iter().filter(|file| Selector::searches(pattern, file)).collect();
    let list = |files: Vec<&&Loaded>| {
        let names: Vec<_> =
            files.iter().sorted_by_key(|it| !it.is_application()).map(|it| it.binary.file_name()).unique().collect();
        match names.split_at_checked(MAX_FILES_NAMED) {
            Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
            _ => names.join(", "),
        }
    };
    if searched.is_empty() {
        return format!(
            "`{pattern}` matches nothing: it applies to none of the files in use ({})",
            list(files.iter().collect())
        );
    }

    let wanted: String =
        pattern.text().to_lowercase().chars().filter(|it| !"*?".contains(*it)).take(MAX_COMPARED_BYTES).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        // The whole name, what is left without some of its scopes, or as much of its start as a glob spells.
        let tails = name.match_indices("::").map(|(at, _)| &name[at + 2..]);
        let start = name.get(..wanted.len()).filter(|_| pattern.has_wildcard());
        let parts = tails.chain([&*name]).chain(start).filter(|part| part.len() <= 2 * wanted.len());
        parts.map(|part| strsim::normalized_damerau_levenshtein(&wanted, part)).fold(0.0, f64::max)
    };
    let own = searched.iter().filter(|file| file.is_application() || pattern.names_object()).map(|file| &file.binary);
    let names =
        own.flat_map(|binary| binary.functions().map(|it| source_name(binary.name(it), binary.has_fortran).plain));
    let near = names.unique().map(|name| (likeness(&name), name)).filter(|(likeness, _)| *likeness >= MIN_LIKENESS);
    let near = near
        .k_smallest_by(MAX_SUGGESTIONS, |a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)))
        .map(|(_, name)| name)
        .join("`, `");
    let advice = if near.is_empty() {
        "`nesmik-trace list` shows the names; a stripped file has only those that it exports".into()
    } else {
        format!("did you mean `{near}`?")
    };
    format!("`{pattern}` matches no function in {}; {advice}", list(searched))
}
