//! `convert`: outputs from the recordings of earlier runs.

use anyhow::{Result, anyhow};

use super::Usage;
use super::arguments::Convert;
use crate::backends::Conversion;
use crate::recording::Recording;

pub fn convert(arguments: &Convert) -> Result<()> {
    super::user::become_caller()?;
    // A limit on file size is then an error like a full disk.
    crate::collector::ignore(libc::SIGXFSZ)?;
    if arguments.output.is_some() && arguments.folders.len() > 1 {
        return Err(Usage(anyhow!("-o takes the outputs of one run; convert the others separately")).into());
    }
    let runs = arguments.folders.iter().map(|folder| Recording::open_all(folder)).collect::<Result<Vec<_>>>()?;
    let (backends, labels) =
        (arguments.backends.get(), runs.iter().flat_map(|run| Conversion::labels_of(run)).collect());
    let memory = &arguments.backends.settings.memory().map_err(Usage)?;
    let conversion = Conversion {
        backends: &backends,
        settings: &arguments.backends.settings,
        memory,
        cut: arguments.cut(),
        labels,
    };
    runs.iter()
        .zip(&arguments.folders)
        .try_for_each(|(run, folder)| conversion.write(run, arguments.output.as_ref().unwrap_or(folder)))
}
