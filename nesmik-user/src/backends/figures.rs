//! What a profile has besides times: the threads' counters, and what the nodes used.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::analysis::{Experiment, Load, Loads, Measure};
use crate::mess::Metric;
use crate::model::{Counter, RegionId, Unit, printable};

struct NodeFigure {
    needs: Measure,
    key: &'static str,
    title: &'static str,
    value: fn(&Load) -> f64,
}

const NODE_FIGURES: [NodeFigure; 3] = [
    NodeFigure {
        needs: Measure::Memory(Metric::Bandwidth),
        key: "bandwidth_gb_s",
        title: "GB/s",
        value: Load::bandwidth,
    },
    NodeFigure { needs: Measure::Memory(Metric::Stress), key: "stress", title: "Stress", value: Load::stress },
    NodeFigure { needs: Measure::Power, key: "energy_j", title: "Joules", value: Load::joules },
];

pub struct Figures<'a> {
    all: &'a [Counter],
    counts: BTreeMap<RegionId, Vec<u64>>,
    of_node: Vec<NodeFigure>,
    loads: Loads,
}

impl<'a> Figures<'a> {
    pub fn of(experiment: &'a Experiment) -> Result<Self> {
        let of_node = NODE_FIGURES.into_iter().filter(|figure| experiment.measures(figure.needs)).collect();
        Ok(Self { all: &experiment.counters, counts: experiment.counts(), of_node, loads: experiment.loads()? })
    }

    pub fn definitions(&self) -> Value {
        let define = |it: &Counter| json!({"name": it.name, "unit": it.unit.symbol(), "description": it.description, "approximate": it.is_approximate});
        self.all.iter().map(define).collect()
    }

    fn padded(&self, counts: &[u64]) -> impl Iterator<Item = u64> {
        counts.iter().copied().pad_using(self.all.len(), |_| 0)
    }

    pub fn named(&self, counts: &[u64]) -> Value {
        self.all.iter().map(|counter| &counter.name).zip(self.padded(counts)).collect()
    }

    fn counts(&self, region: RegionId) -> &[u64] {
        self.counts.get(&region).map_or(&[], Vec::as_slice)
    }

    pub fn counters(&self, region: RegionId) -> Value {
        self.named(self.counts(region))
    }

    /// Of a region, or of the whole run.
    pub fn node(&self, region: Option<RegionId>) -> Value {
        let load = region
            .map_or(Some(&self.loads.whole), |id| self.loads.regions.get(&id))
            .filter(|_| !self.of_node.is_empty());
        load.map_or(Value::Null, |load| self.of_node.iter().map(|figure| (figure.key, (figure.value)(load))).collect())
    }

    pub fn titles(&self) -> Vec<String> {
        let title = |counter: &Counter| match counter.unit {
            Unit::Count => format!("{}{}", printable(&counter.name), if counter.is_approximate { " ~" } else { "" }),
            unit => format!("{} ({})", printable(&counter.name), unit.symbol()),
        };
        self.all.iter().map(title).chain(self.of_node.iter().map(|figure| figure.title.into())).collect()
    }

    pub fn cells(&self, region: RegionId) -> impl Iterator<Item = String> {
        let load = self.loads.regions.get(&region);
        let of_node =
            self.of_node.iter().map(move |figure| load.map_or("-".into(), |it| format!("{:.2}", (figure.value)(it))));
        self.padded(self.counts(region)).map(|count| count.to_string()).chain(of_node)
    }

    pub fn notes(&self) -> Vec<String> {
        let approximate = self
            .all
            .iter()
            .filter(|it| it.is_approximate)
            .map(|it| printable(&format!("~ {}: {}", it.name, it.description)));
        let whole = self
            .of_node
            .iter()
            .map(|figure| format!("{} {:.2}", figure.title, (figure.value)(&self.loads.whole)))
            .join(", ");
        approximate.chain((!whole.is_empty()).then(|| format!("The whole node, over the run: {whole}."))).collect()
    }
}
