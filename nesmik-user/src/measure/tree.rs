//! A thread's call paths.

use super::hot_map::HotMap;
use crate::model::RegionId;
use crate::recording::Node;

/// Further paths lose their ancestors, which keeps memory bounded and the totals per region right.
const MAX_NODES: usize = 1 << 18;

#[derive(Default)]
pub struct Tree {
    nodes: Vec<Node>,
    children: HotMap<(Option<u32>, RegionId), u32>,
    is_changed: Vec<bool>,
}

impl Tree {
    #[inline]
    pub fn child(&mut self, parent: Option<u32>, region: RegionId) -> u32 {
        self.children.get(&(parent, region)).copied().unwrap_or_else(|| self.add(parent, region))
    }

    #[cold]
    fn add(&mut self, parent: Option<u32>, region: RegionId) -> u32 {
        if self.nodes.len() >= MAX_NODES && parent.is_some() {
            return self.child(None, region);
        }
        self.children.insert((parent, region), self.nodes.len() as u32);
        self.nodes.push(Node { parent, region, ..Node::default() });
        self.is_changed.push(true);
        self.nodes.len() as u32 - 1
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn change(&mut self, index: u32) -> &mut Node {
        self.is_changed[index as usize] = true;
        &mut self.nodes[index as usize]
    }

    /// The regions from the outermost to the node's.
    pub fn path(&self, node: Option<u32>) -> Vec<RegionId> {
        crate::recording::path(&self.nodes, node)
    }

    /// The nodes that have changed since the last time.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (u32, Node)> {
        let nodes = (0..).zip(&self.nodes).zip(&mut self.is_changed);
        nodes.filter_map(|((index, node), is_changed)| std::mem::take(is_changed).then(|| (index, node.clone())))
    }
}
