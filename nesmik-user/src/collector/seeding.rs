//! Tells the probes of the calls that were open before they came.

use std::collections::HashMap;

use anyhow::Result;
use nesmik_common::state::{Frame, MAX_DEPTH, Switch};

use super::protocol::{Report, ThreadAtAttach};
use super::tracker::Tracker;
use crate::apis::Meaning;
use crate::apis::openmp::Construct;
use crate::kernel::Tasks;
use crate::model::RegionId;
use crate::plan::Planner;
use crate::snapshot::{self, ThreadStack};

/// A snapshot can show call sites that need probes, and the calls may end before those are in.
const MAX_ROUNDS: u32 = 4;

pub struct Seeded {
    pub threads: Vec<ThreadAtAttach>,
    /// Whether every stack was read to its end.
    pub is_whole: bool,
}

/// The probes must be in place: then every frame of the snapshot is seen to end.
pub fn look(tracker: &mut Tracker, tasks: &mut Tasks) -> Result<Seeded> {
    tracker.maps.set(Switch::Probed, 1)?;
    tracker.send(Report::Probed);
    let mut seeded = Seeded { threads: Vec::new(), is_whole: true };
    for _ in 0..MAX_ROUNDS {
        let measured = tracker.targets.iter().filter(|(_, target)| tracker.has_regions(target));
        let layouts: HashMap<_, _> = measured.map(|(&pid, target)| (pid, &target.layout)).collect();
        let has_goroutines =
            layouts.values().flat_map(|it| &it.files).any(|&file| tracker.planner.files[file].binary.is_go);
        let stacks = snapshot::take(tasks, &tracker.planner.files, &layouts)?;
        seeded.is_whole = !has_goroutines && stacks.iter().all(|stack| stack.is_whole);
        let thread =
            |stack| ThreadAtAttach { open: open_regions(&mut tracker.planner, stack), pid: stack.pid, tid: stack.tid };
        seeded.threads = stacks.iter().map(thread).collect();
        if !tracker.sync()? {
            break;
        }
    }
    Ok(seeded)
}

pub fn seed(tracker: &mut Tracker, tasks: &mut Tasks) -> Result<Seeded> {
    let seeded = look(tracker, tasks)?;
    for thread in &seeded.threads {
        let push = |top: &mut Frame, &(region, position): &(RegionId, u64)| {
            *top = top.child(position, region.0, &tracker.planner.state(region));
            Some(*top)
        };
        let frames: Vec<Frame> = thread.open.iter().scan(Frame::ROOT, push).collect();
        tracker.maps.seed(thread.tid, &frames)?;
    }
    Ok(seeded)
}

/// The frames that the probes would have pushed, outermost first.
fn open_regions(planner: &mut Planner, stack: &ThreadStack) -> Vec<(RegionId, u64)> {
    let mut regions = Vec::new();
    let (mut top, mut stage, mut in_team) = (Frame::ROOT, 0, false);
    for frame in stack.frames.iter().rev() {
        let Some(at) = frame.at.filter(|&(file, _)| !planner.files[file].binary.is_go) else { continue };
        planner.outline_frame(at, frame.returns_to, in_team);
        let Some(open) = planner.open_call(at, frame.returns_to) else { continue };
        let meaning = planner.meaning(open.region);
        in_team = (in_team || meaning.is_outlined()) && !matches!(meaning, Meaning::OpenMp(Construct::Fork(_)));
        let position = frame.position.saturating_add(meaning.is_outlined().into());
        let state = planner.state(open.region);
        let outer_stage = std::mem::replace(&mut stage, open.stage);
        let continues = top.region == open.region.0 && open.stage > outer_stage;
        if !continues && top.admits(&state) && position < top.position && regions.len() < MAX_DEPTH as usize {
            planner.saw_caller(open.region, frame.returns_to);
            top = top.child(position, open.region.0, &state);
            regions.push((open.region, position));
        }
    }
    regions
}
