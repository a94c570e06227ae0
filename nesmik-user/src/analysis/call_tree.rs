//! The call paths of all threads as one tree. Paths are told apart by their regions, never by their hashes.

use std::collections::HashMap;

use nesmik_common::hash;

use super::Experiment;
use super::totals::is_visited;
use crate::model::RegionId;

pub struct Path {
    pub parent: Option<usize>,
    pub region: RegionId,
    pub depth: usize,
    pub hash: u64,
    /// The threads that have it, with their node for it.
    pub nodes: Vec<(usize, u32)>,
}

/// In pre-order, without the paths in and below which nothing was measured.
pub struct CallTree(pub Vec<Path>);

impl CallTree {
    /// From the path itself outwards.
    pub fn ancestry(&self, index: usize) -> impl Iterator<Item = &Path> {
        std::iter::successors(self.0.get(index), |path| self.0.get(path.parent?))
    }

    pub fn names<'a>(&self, index: usize, experiment: &'a Experiment) -> Vec<&'a str> {
        let mut names: Vec<&str> = self.ancestry(index).map(|path| &*experiment.region(path.region).label).collect();
        names.reverse();
        names
    }
}

#[derive(Default)]
struct Draft {
    region: RegionId,
    children: Vec<usize>,
    nodes: Vec<(usize, u32)>,
}

impl Experiment<'_> {
    pub fn call_tree(&self) -> CallTree {
        // The first stands for what is outside all regions.
        let mut drafts = vec![Draft::default()];
        let mut known: HashMap<(usize, RegionId), usize> = HashMap::new();
        for (thread, tree) in self.threads.iter().map(|thread| &thread.tree).enumerate() {
            let mut is_kept: Vec<bool> = tree.iter().map(is_visited).collect();
            for (index, node) in tree.iter().enumerate().rev() {
                node.parent.into_iter().for_each(|parent| is_kept[parent as usize] |= is_kept[index]);
            }
            let mut own = vec![0; tree.len()];
            for (index, node) in tree.iter().enumerate().filter(|&(index, _)| is_kept[index]) {
                let (parent, next) = (node.parent.map_or(0, |parent| own[parent as usize]), drafts.len());
                own[index] = *known.entry((parent, node.region)).or_insert(next);
                if own[index] == next {
                    drafts.push(Draft { region: node.region, ..Draft::default() });
                    drafts[parent].children.push(next);
                }
                drafts[own[index]].nodes.push((thread, index as u32));
            }
        }
        let mut paths: Vec<Path> = Vec::new();
        let mut pending: Vec<(Option<usize>, usize)> =
            drafts[0].children.iter().rev().map(|&draft| (None, draft)).collect();
        while let Some((parent, draft)) = pending.pop() {
            let Draft { region, children, nodes } = std::mem::take(&mut drafts[draft]);
            let (depth, outer) = parent.map_or((0, hash::ROOT), |parent| (paths[parent].depth + 1, paths[parent].hash));
            pending.extend(children.into_iter().rev().map(|child| (Some(paths.len()), child)));
            paths.push(Path { parent, region, depth, hash: hash::extend(outer, self.region(region).hash), nodes });
        }
        CallTree(paths)
    }
}
