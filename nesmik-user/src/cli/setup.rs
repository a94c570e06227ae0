//! What the user has asked for, read and checked before anything is attached or launched.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;

use super::{Usage, arguments};
use crate::backends::{self, Backend, Conversion, Settings};
use crate::control::{Control, Level};
use crate::counters::Wishes;
use crate::mess;
use crate::model::Filter;
use crate::plan::Selection;
use crate::recording::Recording;

pub struct Setup<'a> {
    pub backends: Vec<&'static Backend>,
    pub control: Control,
    pub selection: Selection,
    pub wishes: Wishes,
    pub level: Level,
    settings: &'a Settings,
    memory: mess::System,
}

impl<'a> Setup<'a> {
    pub fn read(arguments: &'a arguments::Run) -> Result<Self> {
        let (backends, settings) = (arguments.backends.get(), &arguments.backends.settings);
        let control = arguments.config.as_deref().map(Control::read).transpose().map_err(Usage)?.unwrap_or_default();
        let filter = arguments.scorep_filter.as_deref().filter(|_| backends.contains(&backends::SCOREP));
        let filter = filter.map(Filter::read).transpose().map_err(Usage)?.unwrap_or_default();
        let mut selection = Selection { filter, ..arguments.functions.clone().into() };
        selection.include.extend(control.directives.iter().map(|it| &it.region).unique_by(|it| it.text()).cloned());
        let mut wishes = Wishes::read(&arguments.counters).map_err(Usage)?;
        wishes.energy |= backends.contains(&backends::MERIC);
        wishes.ipc &= backends.iter().any(|backend| backend.shows_ipc());
        if settings.mess_config.is_some() && wishes.uncore.is_empty() {
            wishes.uncore.push("UNC_M_CAS_COUNT:ALL".into());
        }
        let used =
            backends.iter().map(|backend| backend.uses(settings)).chain(wishes.are_any().then_some(Level::Profile));
        let level = control.initial.or(arguments.level).or(used.max()).unwrap_or_default();
        if arguments.budget.max_overhead.0.is_some() {
            selection.alarms = control.alarms(level);
        }
        Ok(Self { backends, control, selection, wishes, level, settings, memory: settings.memory().map_err(Usage)? })
    }

    pub fn keeps_timeline(&self) -> bool {
        self.level == Level::Trace
            || self.control.asks_for(Level::Trace)
            || self.backends.iter().any(|it| it.needs_timeline())
    }

    pub fn convert(&self, recordings: &[Recording], folder: &Path) -> Result<()> {
        let Self { backends, settings, memory, .. } = self;
        Conversion {
            backends,
            settings,
            memory,
            cut: Default::default(),
            labels: Conversion::labels_of(recordings).collect(),
        }
        .write(recordings, folder)
    }
}

pub fn new_folder(program: &str) -> PathBuf {
    let program = program.replace(|it: char| !it.is_alphanumeric() && !"._+-".contains(it), "_");
    let name = format!(
        "nesmik-{}-{}",
        program.chars().take(48).collect::<String>(),
        jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S")
    );
    let names = (1..).map(|number| PathBuf::from(if number == 1 { name.clone() } else { format!("{name}-{number}") }));
    // Creating it claims it. Any other failure is explained when the recording is created.
    let is_taken =
        |name: &PathBuf| std::fs::create_dir(name).is_err_and(|it| it.kind() == std::io::ErrorKind::AlreadyExists);
    names.into_iter().find(|name| !is_taken(name)).unwrap_or_default()
}
