//! The functions with which programs name their own regions.

use std::str::FromStr;

use nesmik_common::capture::{Capture, Element, Length, Read};
use serde::{Deserialize, Serialize};

/// Where a call has its region's name. Arguments count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Text {
    C(u8),
    /// Behind the pointer that lies so many bytes into a structure, as in a `std::string`.
    Behind(u8, u8),
    /// At the first argument, with the length in the second.
    Counted(u8, u8),
    /// A C++ parameter, whose type the rest of the symbol tells.
    Mangled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    Start(Text),
    Stop(Text),
    /// Stops the region of this interface that the thread has started last.
    Pop,
    /// Starts a range, and returns a number for it.
    Begin(Text),
    /// Ends the range with the number in the first argument, on whichever thread it began.
    End,
}

use Mark::*;
use Text::*;

/// An NVTX event's attributes have their message here.
const NVTX_MESSAGE: u8 = 40;

/// A symbol that ends in `*` is a prefix.
const INTERFACES: &[&[(&str, Mark)]] = &[
    &[
        ("nesmik_region_start", Start(C(1))),
        ("nesmik_region_stop", Stop(C(1))),
        ("_ZN6nesmik12region_startE*", Start(Mangled)),
        ("_ZN6nesmik11region_stopE*", Stop(Mangled)),
    ],
    &[("DLB_MonitoringRegionStart", Start(Behind(1, 0))), ("DLB_MonitoringRegionStop", Stop(Behind(1, 0)))],
    &[
        ("cali_begin_region", Start(C(1))),
        ("cali_begin_phase", Start(C(1))),
        ("cali_begin_comm_region", Start(C(1))),
        ("cali_end_region", Stop(C(1))),
        ("cali_end_phase", Stop(C(1))),
        ("cali_end_comm_region", Stop(C(1))),
    ],
    &[
        ("_ZN4cali8FunctionC1EPKc", Start(C(2))),
        ("_ZN4cali15ScopeAnnotationC1EPKc", Start(C(2))),
        ("_ZN4cali8FunctionD1Ev", Pop),
        ("_ZN4cali15ScopeAnnotationD1Ev", Pop),
    ],
    &[("_ZN6Kokkos5Tools10pushRegionE*", Start(Mangled)), ("_ZN6Kokkos5Tools9popRegionEv", Pop)],
    &[("likwid_markerStartRegion", Start(C(1))), ("likwid_markerStopRegion", Stop(C(1)))],
    &[("SCOREP_User_RegionByNameBegin", Start(C(1))), ("SCOREP_User_RegionByNameEnd", Stop(C(1)))],
    &[
        ("SCOREP_User_RegionBegin", Start(C(4))),
        ("scorep_f_begin_", Start(Counted(2, 6))),
        ("SCOREP_User_RegionEnd", Pop),
    ],
    &[("MERIC_MeasureStart", Start(C(1))), ("MERIC_MeasureStop", Pop)],
    &[
        ("roctxRangePushA", Start(C(1))),
        ("roctxRangePop", Pop),
        ("roctxRangeStartA", Begin(C(1))),
        ("roctxRangeStop", End),
    ],
    &[
        ("nvtxRangePushA", Start(C(1))),
        ("nvtxRangePushEx", Start(Behind(1, NVTX_MESSAGE))),
        ("nvtxRangePop", Pop),
        ("nvtxRangeStartA", Begin(C(1))),
        ("nvtxRangeStartEx", Begin(Behind(1, NVTX_MESSAGE))),
        ("nvtxRangeEnd", End),
    ],
    &[("nvtxDomainRangePushEx", Start(Behind(2, NVTX_MESSAGE))), ("nvtxDomainRangePop", Pop)],
];

/// An interface of the user's own: `START[:N],STOP[:N]`, with the number of the name's argument. 0 means none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Custom(pub [(String, Mark); 2]);

impl FromStr for Custom {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let function =
            |text: &str| match text.rsplit_once(':').map(|(name, number)| (name, number.trim().parse::<u8>())) {
                Some((name, Ok(argument))) => (name.trim().to_owned(), argument),
                _ => (text.trim().to_owned(), 1),
            };
        match text.split(',').map(function).collect::<Vec<_>>().as_slice() {
            [(start, first @ 1..=6), (stop, second @ 0..=6)] if !start.is_empty() && !stop.is_empty() => {
                Ok(Self([(start.clone(), Start(C(*first))), (stop.clone(), if *second == 0 { Pop } else { Stop(C(*second)) })]))
            }
            _ => Err("write it as START,STOP; add :N to a function whose argument N, from 1 to 6, is the name, or :0 to a STOP without".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    /// Tells the interfaces apart.
    pub interface: usize,
    pub mark: Mark,
}

impl Marker {
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        let matches =
            |pattern: &str| pattern.strip_suffix('*').map_or(pattern == symbol, |prefix| symbol.starts_with(prefix));
        let mut rows =
            INTERFACES.iter().enumerate().flat_map(|(interface, rows)| rows.iter().map(move |row| (interface, row)));
        let (interface, &(pattern, mark)) = rows.find(|(_, (pattern, _))| matches(pattern))?;
        let mangled = || match &symbol[pattern.len() - 1..] {
            "PKc" => Some(C(1)),
            parameter if parameter.starts_with("St17basic_string_view") => Some(Counted(2, 1)),
            parameter if parameter.starts_with("NSt3__117basic_string_view") => Some(Counted(1, 2)),
            // libc++ keeps a short string within the object.
            parameter => (!parameter.contains("NSt3__1")).then_some(Behind(1, 0)),
        };
        let mark = match mark {
            Start(Mangled) => Start(mangled()?),
            Stop(Mangled) => Stop(mangled()?),
            mark => mark,
        };
        Some(Self { interface, mark })
    }

    pub fn custom(index: usize, mark: Mark) -> Self {
        Self { interface: INTERFACES.len() + index, mark }
    }

    pub fn text(self) -> Option<Text> {
        if let Start(text) | Stop(text) | Begin(text) = self.mark { Some(text) } else { None }
    }

    pub fn capture(self) -> Capture {
        let mut capture = Capture { arguments: u8::from(self.mark == End), ..Capture::default() };
        (capture.on_entry[0], capture.arguments) = match self.text() {
            Some(C(at)) => (Read::new(at, Element::Text, Length::One), at),
            Some(Counted(at, length)) => (Read::new(at, Element::Text, Length::One), at.max(length)),
            Some(Behind(at, detail)) => (Read { detail, ..Read::new(at, Element::TextBehind, Length::One) }, at),
            Some(Mangled) | None => return capture,
        };
        if let Begin(_) = self.mark {
            capture.on_exit[0] = Read::new(1, Element::Result, Length::One);
        }
        capture
    }
}
