//! Applies the directives to the regions, as those become known.

use super::{Directive, Level};
use crate::model::{Name, Pattern, RegionId};

#[derive(Default)]
pub struct Rules {
    directives: Vec<Directive>,
    /// Per directive: whether its text is some region's own name, and so no glob.
    is_literal: Vec<bool>,
    /// Per region: the directives that match it, each with whether it is by the region's own name.
    matches: Vec<Vec<(usize, bool)>>,
}

impl Rules {
    pub fn new(directives: Vec<Directive>) -> Self {
        Self { is_literal: vec![false; directives.len()], directives, matches: Vec::new() }
    }

    pub fn names(&self, pattern: &Pattern) -> bool {
        self.directives.iter().any(|directive| directive.region.text() == pattern.text())
    }

    /// Regions come in the order of their ids.
    pub fn add_region(&mut self, name: &Name) {
        let matching = self.directives.iter().enumerate().filter(|(_, directive)| directive.region.matches(name));
        let matches: Vec<_> = matching.map(|(index, directive)| (index, directive.region.is(name))).collect();
        matches.iter().for_each(|&(index, is_own)| self.is_literal[index] |= is_own);
        self.matches.push(matches);
    }

    fn of(&self, region: RegionId) -> impl Iterator<Item = &Directive> {
        let own = self.matches[region.index()].iter().filter(|&&(index, is_own)| is_own || !self.is_literal[index]);
        own.map(|&(index, _)| &self.directives[index])
    }

    pub fn directs(&self, region: RegionId) -> bool {
        self.of(region).next().is_some()
    }

    /// The last invocation that the region's directives raise above `level`.
    pub fn last_above(&self, region: RegionId, level: Level) -> Option<u64> {
        self.of(region).filter(|it| it.level > level).flat_map(|it| it.ranges()).map(|range| *range.end()).max()
    }

    /// Whether a directive above `level` has found no region yet.
    pub fn awaits_above(&self, level: Level) -> bool {
        let is_found = |index| self.matches.iter().flatten().any(|&(own, _)| own == index);
        self.directives.iter().enumerate().any(|(index, it)| it.level > level && !is_found(index))
    }

    /// The level that the region's directives set, if it has any. An invocation that was already open has no number.
    pub fn level(&self, region: RegionId, invocation: Option<u64>) -> Option<Level> {
        self.of(region).fold(None, |level, Directive { level: new, invocations, .. }| {
            let is_listed = |number| invocations.iter().any(|range| range.contains(&number));
            Some(if invocations.is_empty() || invocation.is_some_and(is_listed) {
                *new
            } else {
                level.unwrap_or(Level::Off)
            })
        })
    }
}
