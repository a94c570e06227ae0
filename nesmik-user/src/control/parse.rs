//! Reads a control file: one `!level("region" "ranges")` per line.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::ValueEnum;

use super::{Control, Directive, Level};
use crate::model::{Pattern, printable, read_text};

/// How much of a line a message shows on either side of the mistake.
const CONTEXT_CHARS: usize = 60;

/// What is wrong, and the text from there to the end of the line.
struct Mistake<'a>(String, &'a str);

type Parsed<'a, T> = Result<(T, &'a str), Mistake<'a>>;

impl Control {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path, "control file")?).map_err(|error| anyhow!("{}:{error}", path.display()))
    }

    /// An error starts with `LINE:COLUMN`.
    fn parse(text: &str) -> Result<Self, String> {
        let mut control = Self::default();
        for (line, number) in text.lines().zip(1..) {
            control.add(line.trim_start()).map_err(|Mistake(message, rest)| {
                let before: Vec<char> = line[..line.len() - rest.len()].chars().collect();
                let shown: String = before[before.len().saturating_sub(CONTEXT_CHARS)..].iter().collect();
                let [shown, rest] =
                    [shown, rest.chars().take(CONTEXT_CHARS).collect()].map(|it| printable(&it.replace('\t', " ")));
                let indent = " ".repeat(shown.chars().count());
                format!("{number}:{}: {message}\n    {shown}{rest}\n    {indent}^", before.len() + 1)
            })?;
        }
        Ok(control)
    }

    fn add<'a>(&mut self, line: &'a str) -> Result<(), Mistake<'a>> {
        if is_blank(line) {
            return Ok(());
        }
        let rest = expect(line, '!', "a directive such as `!profile(\"solve\")`, or a `#` comment")?;
        let (level, rest) = level(rest)?;
        let rest = expect(rest, '(', "`(` after the level")?;
        if let Some(rest) = rest.strip_prefix(')') {
            if self.initial.is_some() || !self.directives.is_empty() {
                return Err(Mistake("the initial level must be the first statement; move it to the top".into(), line));
            }
            self.initial = Some(level);
            return end(rest);
        }
        let (name, after_name) = quoted(rest, "a region's name in straight double quotes, or `)`")?;
        if name.trim().is_empty() {
            return Err(Mistake("the region's name is empty".into(), rest));
        }
        let rest = after_name.strip_prefix(',').map_or(after_name, str::trim_start);
        let (invocations, rest) = if rest.starts_with('"') { ranges(rest)? } else { (Vec::new(), rest) };
        end(expect(rest, ')', "`)`, or invocations in quotes such as \"1, 5-10\"")?)?;
        self.directives.push(Directive { level, region: Pattern::anywhere(name.trim()), invocations });
        Ok(())
    }
}

fn is_blank(text: &str) -> bool {
    text.is_empty() || text.starts_with('#')
}

fn end(rest: &str) -> Result<(), Mistake<'_>> {
    let rest = rest.trim_start();
    if is_blank(rest) {
        Ok(())
    } else {
        Err(Mistake("expected the end of the line: one directive per line".into(), rest))
    }
}

fn expect<'a>(text: &'a str, symbol: char, wanted: &str) -> Result<&'a str, Mistake<'a>> {
    text.strip_prefix(symbol).map(str::trim_start).ok_or_else(|| Mistake(format!("expected {wanted}"), text))
}

fn level(text: &str) -> Parsed<'_, Level> {
    let (word, rest) = text.split_at(text.find(|it: char| it == '(' || it.is_whitespace()).unwrap_or(text.len()));
    let level = Level::from_str(word, true).map_err(|_| {
        let names: Vec<String> = Level::value_variants().iter().map(|level| level.name()).collect();
        let word: String = word.chars().take(CONTEXT_CHARS).collect();
        Mistake(format!("unknown level `{}`; the levels are {}", printable(&word), names.join(", ")), text)
    })?;
    Ok((level, rest.trim_start()))
}

fn quoted<'a>(text: &'a str, wanted: &str) -> Parsed<'a, &'a str> {
    expect(text, '"', wanted)?;
    let (inside, rest) = text[1..].split_once('"').ok_or_else(|| Mistake("this quote is never closed".into(), text))?;
    Ok((inside, rest.trim_start()))
}

fn ranges(text: &str) -> Parsed<'_, Vec<RangeInclusive<u64>>> {
    let (inside, rest) = quoted(text, "invocations")?;
    let mut from = &text[1..];
    let mut ranges = Vec::new();
    for item in inside.split(',') {
        let mistake = |message: &str| Mistake(message.into(), &from[item.len() - item.trim_start().len()..]);
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        ranges.push(match (first.trim().parse(), last.trim().parse()) {
            (Ok(0), Ok(_)) | (Ok(_), Ok(0)) => return Err(mistake("invocations count from 1, so 0 is none")),
            (Ok(first), Ok(last)) if first > last => {
                return Err(mistake(&format!("the range {first}-{last} is reversed; write {last}-{first}")));
            }
            (Ok(first), Ok(last)) => first..=last,
            _ => return Err(mistake("expected an invocation such as 5, or a range such as 7-15")),
        });
        from = &from[item.len() + 1..];
    }
    Ok((ranges, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn mistakes_are_located() {
        for (text, expected) in [
            (
                "# hi\n  !trce(\"a\")",
                "2:4: unknown level `trce`; the levels are forceoff, off, annotate, profile, trace",
            ),
            ("!trace(\"a)", "1:8: this quote is never closed"),
            ("!trace(\"a\" \"1, 9-3\")", "1:16: the range 9-3 is reversed"),
            ("!trace(\"a\" \"0-3\")", "1:13: invocations count from 1"),
            ("!trace(\"a\" \"\")", "1:13: expected an invocation"),
            ("!off(\"a\")\n!trace()", "2:1: the initial level must be the first"),
            ("!trace(“a”)", "1:8: expected a region's name in straight double quotes"),
            ("!trace(\"a\") !off(\"b\")", "1:13: expected the end of the line"),
        ] {
            let error = Control::parse(text).unwrap_err();
            assert!(error.starts_with(expected), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn spacing_and_case_do_not_matter(
            gap in "[ \t]{0,2}",
            word in "[tT][rR][aA][cC][eE]",
            name in "[a-z#(),:*]{1,12}",
            ranges in prop::collection::vec((1..99u64, 0..99u64), 1..4),
        ) {
            let list: Vec<String> = ranges.iter().map(|(first, more)| format!("{gap}{first}{gap}-{}", first + more)).collect();
            let text = format!("{gap}!{word}{gap}({gap}\"{name}\"{gap}\"{}\"{gap}){gap}# why", list.join(","));
            let directive = &Control::parse(&text).unwrap().directives[0];
            prop_assert_eq!((directive.level, directive.region.text()), (Level::Trace, &*name));
            let expected: Vec<_> = ranges.iter().map(|&(first, more)| first..=first + more).collect();
            prop_assert_eq!(&directive.invocations, &expected);
        }

        #[test]
        fn any_text_is_read_or_located(text in "(!|off|\\(|\\)|\"|,|-|[0-9]|é| |#|\n){0,24}") {
            if let Err(error) = Control::parse(&text) {
                let line: usize = error.split(':').next().unwrap().parse().unwrap();
                prop_assert!(line <= text.lines().count());
            }
        }
    }
}
