//! What changes single back ends. The variables are those of neSmiK and Score-P.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use crate::mess;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of back ends")]
pub struct Settings {
    /// Paraver: write trace.prv.gz
    #[arg(long)]
    pub gzip: bool,
    /// Paraver: write .cfg views [default: true]
    #[arg(long, env = "NESMIK_EXTRAE_WRITE_CONFIG_FILE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub paraver_views: Option<bool>,
    /// Detection: also list the regions that are in order
    #[arg(long, env = "NESMIK_DETECTION_SHOW_ALL_REGIONS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub show_all_regions: Option<bool>,
    /// CaPIColl: write the collisions to a file [default: true]
    #[arg(long, env = "NESMIK_JSON_OUTPUT", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub collision_output: Option<bool>,
    /// CaPIColl: that file, within the output folder
    #[arg(long, env = "NESMIK_JSON_FILE", value_name = "FILE", default_value = "capinesmik_collision_detection.json")]
    pub collision_file: PathBuf,
    /// SCOREP: the experiment directory [default: the output folder]
    #[arg(long, env = "SCOREP_EXPERIMENT_DIRECTORY", value_name = "DIR")]
    pub scorep_directory: Option<PathBuf>,
    /// SCOREP: write the trace [default: true]
    #[arg(long, env = "SCOREP_ENABLE_TRACING", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub scorep_tracing: Option<bool>,
    /// SCOREP: write the profile [default: true]
    #[arg(long, env = "SCOREP_ENABLE_PROFILING", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub scorep_profiling: Option<bool>,
    /// MERIC: regions whose invocations get a folder each
    #[arg(long, env = "NESMIK_MERIC_ENUMERATE", value_name = "REGION", value_delimiter = ',')]
    pub meric_enumerate: Vec<String>,
    /// HTML: how many pieces its timeline may have, at about 3 bytes each
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pub html_detail: usize,
    /// MESS: its config.json for this machine
    #[arg(long, value_name = "FILE")]
    pub mess_config: Option<PathBuf>,
    /// MESS: its data folder, or one system's curves, for latency and stress
    #[arg(long, alias = "curves", value_name = "DIR", requires = "mess_config")]
    pub mess_curves: Option<PathBuf>,
    /// MESS: also judge each memory controller
    #[arg(long)]
    pub mess_channels: bool,
}

impl Settings {
    pub fn memory(&self) -> anyhow::Result<mess::System> {
        self.mess_config
            .as_deref()
            .map_or(Ok(mess::System::default()), |config| mess::load(config, self.mess_curves.as_deref()))
    }
}
