//! The samples of a node's gauges, in the order of time.

use serde::{Deserialize, Serialize};

use crate::model::Nanos;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Nanos,
    /// By gauge, since the sample before. The first has zeros.
    pub counts: Vec<u64>,
}

impl Sample {
    pub(super) fn encode(&self, chunk: &mut Vec<u8>) {
        postcard::to_io(self, chunk).expect("a vector takes any sample");
    }

    /// Ends early at what is no sample.
    pub(super) fn decode(chunk: Vec<u8>) -> impl Iterator<Item = Self> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let (sample, rest) = postcard::take_from_bytes(&chunk[at..]).ok()?;
            at = chunk.len() - rest.len();
            Some(sample)
        })
    }
}
