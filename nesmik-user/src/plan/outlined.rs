//! The parts of a program that OpenMP's runtime calls. They become regions when a runtime is first given them, so a
//! stripped program has them too.

use nesmik_common::site::Role;

use super::Planner;
use super::body::{Body, Freedom};
use super::file_plan::Probed;
use super::objects::FileId;
use crate::apis::Meaning;
use crate::apis::openmp::{Construct, outlined_from};
use crate::model::{Name, RegionId};
use crate::symbols::source_name;

type Place = (FileId, u64);

impl Planner {
    /// `code` has been handed to `call`, from `caller`.
    pub fn outline_for(&mut self, call: RegionId, code: Place, caller: Option<Place>) -> Option<RegionId> {
        let is_task = matches!(self.regions[call.index()].meaning, Meaning::OpenMp(Construct::Spawn(_)));
        self.outline(code, caller, is_task)
    }

    /// Probes the function of a frame that a runtime has called, if it is an outlined one.
    pub fn outline_frame(&mut self, (file, address): Place, caller: Option<Place>, is_task: bool) {
        let binary = &self.files[file].binary;
        let is_called = caller.is_some_and(|(runtime, _)| self.plans[runtime.0 as usize].is_openmp_runtime);
        let is_outlined =
            binary.symbols_around(address).next().is_none_or(|it| outlined_from(binary.name(it)).is_some());
        if is_called
            && is_outlined
            && self.files[file].is_application()
            && let Some(extent) = binary.function_around(address)
        {
            self.outline((file, extent.start), None, is_task);
        }
    }

    fn outline(&mut self, (file, start): Place, caller: Option<Place>, is_task: bool) -> Option<RegionId> {
        if let Some(probed) = self.plans[file.0 as usize].bodies.get(&start) {
            return Some(probed.region);
        }
        let symbol_at = |(file, address): Place| {
            let binary = &self.files[file].binary;
            binary.symbols_around(address).next().map(|symbol| (binary.name(symbol), binary.has_fortran))
        };
        let function_at = |place| {
            let (symbol, has_fortran) = symbol_at(place)?;
            let function = Some(outlined_from(symbol).unwrap_or(symbol)).filter(|function| !function.is_empty())?;
            Some(source_name(function, has_fortran).plain)
        };
        let outer_function = |(file, address): Place| {
            let label = &self.catalog.get(self.plans[file.0 as usize].open_at(address)?.region)?.name.plain;
            Some(label.split_once('@')?.1.rsplit_once(':')?.0.to_owned())
        };
        // At -O0, clang has unnamed parts within parts, right after their function.
        let earlier_function = |(file, address): Place| {
            symbol_at((file, address))?;
            self.files[file].binary.symbols_before(address).find_map(|symbol| function_at((file, symbol.address)))
        };
        let object = self.files[file].binary.file_name();
        // Older versions of clang do not name the function that a part comes from, and its caller may be such a part.
        let parent = function_at((file, start))
            .or_else(|| function_at(caller?))
            .or_else(|| outer_function(caller?))
            .or_else(|| earlier_function(caller?))
            .unwrap_or(object.clone());
        let construct = if is_task { Construct::TaskBody } else { Construct::ParallelBody };
        // The address stands in for the line, until DWARF has been read.
        let label = format!("{} @{parent}:{start:#x}", construct.region()?.label()?);
        let name = Name {
            symbol: symbol_at((file, start)).map_or(label.clone(), |(it, _)| it.into()),
            ..Name::verbatim(&label)
        };
        if self.selector.excludes(&self.files[file], &name) {
            return None;
        }
        let region = self.intern(&name, Meaning::OpenMp(construct), &object, false)?;
        let body = Body::analyse(&self.files[file].binary, start, Freedom::Keeping(0));
        let body = body.map_err(|reason| self.catalog.give_up(region, &object, &reason.to_string())).ok()?;
        self.add_body(file, Probed { region, body, stage: 0, is_head: false });
        self.changed_sites.extend([(file, Role::Enter), (file, Role::Leave)]);
        Some(region)
    }
}
