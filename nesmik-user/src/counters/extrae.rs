//! The `<counters>` section of an `extrae.xml`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use roxmltree::{Document, Node, ParsingOptions};

use super::wishes::{Wish, split};
use crate::model::read_text;
use crate::progress::warn;

/// The first that a time ends with counts.
const UNITS: [(&str, u64); 12] = [
    ("ns", 1),
    ("us", 1000),
    ("ms", 1_000_000),
    ("n", 1),
    ("u", 1000),
    ("m", 1_000_000),
    ("s", SECOND),
    ("S", SECOND),
    ("M", 60 * SECOND),
    ("H", 3600 * SECOND),
    ("D", 86_400 * SECOND),
    ("", SECOND),
];
const SECOND: u64 = 1_000_000_000;
const DOMAINS: [(&str, &str); 4] = [("all", "uk"), ("user", "u"), ("kernel", "k"), ("other", "k")];

#[derive(Debug, Default, PartialEq)]
pub struct Section {
    pub counters: Vec<Wish>,
    pub uncore: Vec<String>,
    pub period: Option<Duration>,
}

pub fn read(path: &Path) -> Result<Section> {
    parse(&read_text(path, "Extrae configuration")?).map_err(|error| anyhow!("{}:{error:#}", path.display()))
}

/// An error starts with its line and column.
fn parse(text: &str) -> Result<Section> {
    let document = Document::parse_with_options(text, ParsingOptions { allow_dtd: true, ..ParsingOptions::default() });
    let document = document.map_err(|error| match error {
        roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
            anyhow!("{}: {error}", text.lines().count())
        }
        _ => anyhow!("{}: {error}", error.pos()),
    })?;
    let (root, mut section) = (document.root_element(), Section::default());
    if !root.tag_name().name().eq_ignore_ascii_case("trace") {
        bail!("{}: an Extrae configuration starts with <trace>", place(root));
    }
    for counters in enabled(root, "counters") {
        for cpu in enabled(counters, "cpu") {
            section.counters.extend(starting_set(cpu)?);
        }
        section.counters.extend(enabled(counters, "resource-usage").map(|_| Wish::from("all".to_owned())));
        for uncore in enabled(counters, "uncore") {
            section.uncore.extend(names(uncore));
            let period = attribute(uncore, "period").map(|text| {
                time(&text)
                    .with_context(|| format!("{}: `{text}` is no time; write it like 10m, for 10 ms", place(uncore)))
            });
            section.period = period.transpose()?;
        }
    }
    Ok(section)
}

fn place(node: Node) -> roxmltree::TextPos {
    node.document().text_pos_at(node.range().start)
}

/// `$NAME$` stands for a variable.
fn value(text: &str) -> String {
    let name = text.trim().strip_prefix('$').and_then(|rest| rest.strip_suffix('$'));
    name.map_or_else(|| text.trim().into(), |name| std::env::var(name).unwrap_or_default())
}

fn attribute(node: Node, name: &str) -> Option<String> {
    node.attributes().find(|it| it.name().eq_ignore_ascii_case(name)).map(|it| value(it.value()))
}

fn enabled<'a, 'b>(parent: Node<'a, 'b>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'b>> {
    let is_on = |node: &Node| attribute(*node, "enabled").is_some_and(|it| it.eq_ignore_ascii_case("yes"));
    parent.children().filter(move |node| node.tag_name().name().eq_ignore_ascii_case(tag)).filter(is_on)
}

fn names(node: Node) -> Vec<String> {
    split(&value(&node.children().filter(Node::is_text).filter_map(|it| it.text()).join(" ")), ",")
}

fn starting_set(cpu: Node) -> Result<Vec<Wish>> {
    let sets = enabled(cpu, "set").collect_vec();
    let number = attribute(cpu, "starting-set-distribution").and_then(|it| it.parse().ok());
    let number = number.filter(|number| (1..=sets.len()).contains(number)).unwrap_or(1);
    let Some(&set) = sets.get(number - 1) else { return Ok(Vec::new()) };
    if sets.len() > 1 {
        warn(format_args!(
            "of Extrae's {} counter sets, only set {number} is counted: sets do not take turns",
            sets.len()
        ));
    }
    let domain = attribute(set, "domain").map(|text| {
        let found = DOMAINS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)).map(|it| it.1.to_owned());
        found.with_context(|| format!("{}: `{text}` is no domain; they are all, user, kernel and other", place(set)))
    });
    let domain = domain.transpose()?;
    Ok(names(set).into_iter().map(|name| Wish { domain: domain.clone(), ..name.into() }).collect())
}

fn time(text: &str) -> Option<Duration> {
    let (number, unit) = UNITS.iter().find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    let whole: u64 = number.split('.').next()?.trim().parse().ok()?;
    Some(Duration::from_nanos(whole.checked_mul(unit)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = r#"<trace><mpi enabled="yes"><counters enabled="yes"/></mpi>
        <counters enabled="yes"><cpu enabled="yes" starting-set-distribution="2">
          <set enabled="no">A</set><set enabled="yes">B</set>
          <set enabled="yes" domain="all">C, <sampling enabled="no">D</sampling> E</set></cpu>
        <uncore enabled="yes" period="20m">F:RD, <!-- G --> F:WR</uncore><resource-usage enabled="no"/></counters></trace>"#;

    #[test]
    fn only_what_is_enabled_counts() {
        let counters = ["C", "E"].map(|name| Wish { domain: Some("uk".into()), ..name.to_owned().into() }).into();
        let expected = Section { counters, uncore: vec!["F:RD".into(), "F:WR".into()], period: time("20ms") };
        assert_eq!(parse(SAMPLE).unwrap(), expected);
        assert_eq!(["2M", "2", "2.9u"].map(|it| time(it).unwrap().as_micros()), [120_000_000, 2_000_000, 2]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_error_starts_with_a_line(at in 0..SAMPLE.len(), junk in "[<>\"&/a-z]{0,3}", cut in 0usize..40) {
            let text = format!("{}{junk}{}", &SAMPLE[..at], &SAMPLE[SAMPLE.len().min(at + cut)..]);
            let line = |error: anyhow::Error| error.to_string().split(':').next()?.parse::<usize>().ok();
            prop_assert!(parse(&text).err().is_none_or(|error| line(error).is_some_and(|it| (1..=5).contains(&it))));
        }
    }
}
