//! `Extrae::TypeStack`: a Paraver trace with Extrae's states, types and values.

mod calls;
mod counters;
mod labels;
mod layout;
mod mess;
mod records;
mod spool;
mod views;

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use labels::Labels;
use layout::Layout;

use super::Output;
use crate::analysis::Experiment;

pub use mess::{Options as MessOptions, transform as add_memory_metrics};

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let (layout, mut labels) = (Layout::of(experiment), Labels::of(experiment, output.labels));
    let header = layout.header(experiment)?;
    let mut records = |file: &mut dyn Write| {
        file.write_all(header.as_bytes())?;
        records::write(experiment, &layout, &mut labels, spool::Spool::new(file, output.scratch()?))
    };
    if output.settings.gzip {
        output.file("trace.prv.gz", |file| {
            let mut packer = GzEncoder::new(file, Compression::fast());
            records(&mut packer)?;
            Ok(packer.try_finish()?)
        })?;
    } else {
        output.file("trace.prv", |file| records(file))?;
    }
    output.remove(if output.settings.gzip { "trace.prv" } else { "trace.prv.gz" });
    output.text("trace.pcf", &(labels.pcf() + &layout.counters.pcf()))?;
    output.text("trace.row", &layout.row(experiment))?;
    if output.settings.paraver_views != Some(false) {
        views::all(&labels)
            .chain(views::of_sockets(&layout.counters))
            .try_for_each(|(name, view)| output.text(&name, &view))?;
    }
    Ok(())
}

/// pertalde reads no other labels.
fn ascii(text: &str) -> String {
    text.chars()
        .map(|it| if it.is_ascii() && !it.is_control() { it.to_string() } else { it.escape_default().to_string() })
        .collect()
}
