//! Which functions the user means.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Name;

/// `GLOB[@OBJECT]`, where `*` and `?` are wildcards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    text: String,
    object: Option<String>,
    glob: WildMatch,
    any_case_glob: WildMatch,
}

impl From<String> for Pattern {
    fn from(whole: String) -> Self {
        let (text, object) = whole.rsplit_once('@').map_or((&*whole, None), |(text, object)| (text, Some(object)));
        Self { object: object.map(str::to_owned), ..Self::anywhere(text) }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)?;
        self.object.iter().try_for_each(|object| write!(formatter, "@{object}"))
    }
}

impl Pattern {
    /// A pattern in which `@` is a letter like any other.
    pub fn anywhere(text: &str) -> Self {
        let (glob, any_case_glob) = (WildMatch::new(text), WildMatch::new_case_insensitive(text));
        Self { text: text.into(), object: None, glob, any_case_glob }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn has_wildcard(&self) -> bool {
        self.text.contains(['*', '?'])
    }

    pub fn names_object(&self) -> bool {
        self.object.is_some()
    }

    /// Whether the text is the function's own name, as `operator*` can be.
    pub fn is(&self, name: &Name) -> bool {
        spellings(name).any(|it| it == self.text || name.any_case && it.eq_ignore_ascii_case(&self.text))
    }

    pub fn matches(&self, name: &Name) -> bool {
        let glob = if name.any_case { &self.any_case_glob } else { &self.glob };
        // A wildcard would find words in the parameters and in the mangling that are no part of the name.
        glob.matches(&name.plain)
            || self.is(name)
            || self.text.contains('(') && glob.matches(&name.full)
            || self.text.starts_with('_') && glob.matches(&name.symbol)
    }

    /// Whether the `@OBJECT` part allows a file of this name or path. The version, or all from `.so`, may be left out.
    pub fn allows_object(&self, name: &str) -> bool {
        self.object.as_ref().is_none_or(|object| {
            let glob = WildMatch::new(object);
            glob.matches(name) || name.match_indices('.').any(|(dot, _)| glob.matches(&name[..dot]))
        })
    }
}

fn spellings(name: &Name) -> impl Iterator<Item = &str> {
    // A Fortran procedure is called without its module's name.
    let unqualified = name.plain.rsplit("::").next().filter(|_| name.any_case);
    [&*name.plain, &name.full, &name.symbol].into_iter().chain(unqualified)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.to_owned().into()
    }

    #[test]
    fn wildcards_see_the_source_name_alone() {
        let name =
            Name { plain: "a::f".into(), full: "a::f(Mesh)".into(), symbol: "_ZN1a1fE4Mesh".into(), any_case: false };
        for text in ["a::*", "a::f(Mesh)", "a::f(*)", "_ZN1a*"] {
            assert!(pattern(text).matches(&name), "{text}");
        }
        for text in ["*Mesh*", "A::f", "f"] {
            assert!(!pattern(text).matches(&name), "{text}");
        }
    }

    #[test]
    fn objects_match_with_or_without_their_version() {
        for text in ["f@libc.so.6", "f@libc.so", "f@libc", "f@lib?.so*"] {
            assert!(pattern(text).allows_object("libc.so.6"), "{text}");
        }
        assert!(!pattern("f@libc").allows_object("libcrypto.so.3"));
    }
}
