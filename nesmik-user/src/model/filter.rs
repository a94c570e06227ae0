//! Score-P's filter files, which narrow the selected functions.

use std::ffi::CString;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{Name, printable, read_text};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Subject {
    File,
    Demangled,
    Mangled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Rule {
    subject: Subject,
    includes: bool,
    pattern: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter(Vec<Rule>);

impl Filter {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path, "filter file")?).map_err(|error| anyhow!("{}:{error}", path.display()))
    }

    /// An error starts with `LINE:COLUMN`.
    fn parse(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        // The open block's closing word and where it began; what the patterns are about, and do.
        let (mut block, mut subject, mut includes) = (None, Subject::File, None);
        for (place, word) in text
            .lines()
            .zip(1..)
            .flat_map(|(line, number)| words(line).map(move |(column, it)| (format!("{number}:{column}"), it)))
        {
            let mistake = |expected: &str| format!("{place}: expected {expected}, and not `{}`", printable(&word));
            match (&*word.to_ascii_uppercase(), &block) {
                ("SCOREP_REGION_NAMES_BEGIN", None) => {
                    (block, subject) = (Some(("SCOREP_REGION_NAMES_END", place)), Subject::Demangled)
                }
                ("SCOREP_FILE_NAMES_BEGIN", None) => {
                    (block, subject) = (Some(("SCOREP_FILE_NAMES_END", place)), Subject::File)
                }
                (_, None) => return Err(mistake("SCOREP_REGION_NAMES_BEGIN or SCOREP_FILE_NAMES_BEGIN")),
                (keyword, Some((end, _))) if keyword == *end => (block, includes) = (None, None),
                (keyword, Some((end, _))) if keyword.starts_with("SCOREP_") && keyword.contains("_NAMES_") => {
                    return Err(mistake(end));
                }
                // In another case, these may be functions.
                _ if word == "INCLUDE" || word == "EXCLUDE" => {
                    includes = Some(word == "INCLUDE");
                    subject = if subject == Subject::File { subject } else { Subject::Demangled };
                }
                _ if word == "MANGLED" && subject != Subject::File => subject = Subject::Mangled,
                _ if word == "DEMANGLED" && subject != Subject::File => subject = Subject::Demangled,
                _ => rules.push(Rule {
                    subject,
                    includes: includes.ok_or_else(|| mistake("EXCLUDE or INCLUDE, in capitals"))?,
                    pattern: word,
                }),
            }
        }
        block.map_or(Ok(Self(rules)), |(end, place)| Err(format!("{place}: this block lacks its {end}")))
    }

    pub fn looks_at_files(&self) -> bool {
        self.0.iter().any(|rule| rule.subject == Subject::File)
    }

    /// The last rule that matches its name must not exclude it, nor the last that matches its source file.
    pub fn admits(&self, name: &Name, file: Option<&str>) -> bool {
        let matches = |rule: &&Rule| match rule.subject {
            Subject::File => file.is_some_and(|file| fnmatch(&rule.pattern, file)),
            Subject::Demangled => fnmatch(&rule.pattern, &name.plain) || fnmatch(&rule.pattern, &name.full),
            Subject::Mangled => fnmatch(&rule.pattern, &name.symbol),
        };
        let last = |is_file| self.0.iter().filter(|rule| (rule.subject == Subject::File) == is_file).rfind(matches);
        [true, false].into_iter().filter_map(last).all(|rule| rule.includes)
    }
}

/// With their columns. A backslash protects a space or a `#`, and stays for `fnmatch` to remove.
fn words(line: &str) -> impl Iterator<Item = (usize, String)> {
    let mut words: Vec<(usize, String)> = Vec::new();
    let (mut is_protected, mut is_within) = (false, false);
    for (letter, column) in line.chars().zip(1..) {
        if !is_protected && letter == '#' {
            break;
        }
        let was_within = std::mem::replace(&mut is_within, is_protected || !letter.is_whitespace());
        match words.last_mut() {
            Some((_, word)) if is_within && was_within => word.push(letter),
            _ => words.extend(is_within.then(|| (column, letter.into()))),
        }
        is_protected = !is_protected && letter == '\\';
    }
    words.into_iter()
}

fn fnmatch(pattern: &str, text: &str) -> bool {
    let (Ok(pattern), Ok(text)) = (CString::new(pattern), CString::new(text)) else { return false };
    // SAFETY: both are C strings that outlive the call.
    unsafe { libc::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) == 0 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_last_matching_rule_of_each_block_decides() {
        let text = "SCOREP_FILE_NAMES_BEGIN EXCLUDE */vendor/* SCOREP_FILE_NAMES_END # not ours\n\
                    SCOREP_REGION_NAMES_BEGIN\n EXCLUDE *\n INCLUDE s[ot]* operator\\ new MANGLED _Z1f*\nSCOREP_REGION_NAMES_END";
        let filter = Filter::parse(text).unwrap();
        let admits = |name, file| filter.admits(&Name::verbatim(name), file);
        assert!(admits("solve", None) && admits("operator new", Some("/src/a.c")) && admits("_Z1fv", None));
        assert!(!admits("main", None) && !admits("solve", Some("/src/vendor/a.c")));
        assert!(
            Filter::parse("SCOREP_REGION_NAMES_BEGIN\n  solve")
                .unwrap_err()
                .starts_with("2:3: expected EXCLUDE or INCLUDE")
        );
        assert!(Filter::parse(" SCOREP_REGION_NAMES_BEGIN").unwrap_err().starts_with("1:2: this block lacks"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_protected_name_excludes_itself_alone(name in "[a-z #é]{1,12}", gap in "[ \t\n]{1,3}") {
            let pattern = name.replace(' ', "\\ ").replace('#', "\\#");
            let filter = Filter::parse(&["SCOREP_REGION_NAMES_BEGIN", "EXCLUDE", &pattern, "SCOREP_REGION_NAMES_END"].join(&gap)).unwrap();
            prop_assert!(!filter.admits(&Name::verbatim(&name), None));
            prop_assert!(filter.admits(&Name::verbatim(&(name + "x")), None));
        }
    }
}
