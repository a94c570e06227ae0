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

    /// The level that the region's directives set, if it has any. An invocation that was already open has no number.
    pub fn level(&self, region: RegionId, invocation: Option<u64>) -> Option<Level> {
        let own = self.matches[region.index()].iter().filter(|&&(index, is_own)| is_own || !self.is_literal[index]);
        own.map(|&(index, _)| &self.directives[index]).fold(None, |level, Directive { level: new, invocations, .. }| {
            let is_listed = |number| invocations.iter().any(|range| range.contains(&number));
            Some(if invocations.is_empty() || invocation.is_some_and(is_listed) {
                *new
            } else {
                level.unwrap_or(Level::Off)
            })
        })
    }
}
