//! Regions that a program names itself. They take effect when the annotating call returns.

use super::process::{Live, note};
use super::thread::{Anchor, Call, Context};
use crate::apis::Captured;
use crate::apis::annotations::{Mark, Marker, Text};
use crate::model::Tid;
use crate::recording::Anomaly;

/// A program that never stops its regions must not fill our memory.
const MAX_DEPTH: usize = 4096;

/// `None` for a null pointer, or for memory that cannot be read.
fn name(captured: &Captured, text: Text) -> Option<&[u8]> {
    let (Text::C(at) | Text::Behind(at, _) | Text::Counted(at, _)) = text else { return None };
    let bytes = captured.memory(at).split(|&byte| byte == 0).next()?;
    let bytes = match text {
        Text::Counted(_, length) => {
            bytes[..bytes.len().min(captured.argument(length) as u32 as usize)].trim_ascii_end()
        }
        _ => bytes,
    };
    (!bytes.is_empty()).then_some(bytes)
}

impl Live {
    pub fn annotate(&mut self, tid: Tid, marker: Marker, context: &mut Context) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let captured = &mut thread.captured[1];
        let is_known = captured.has_arguments();
        let region = marker.text().and_then(|text| name(captured, text)).map(|name| context.regions.annotation(name));
        let (argument, result) = (captured.argument(1), captured.result());
        captured.clear();

        let own = Anchor::Interface(marker.interface);
        let is_stopped = |call: &&Call| match marker.mark {
            // A start without a name has its place in the stack too; DLB's handle 1 means the last one.
            Mark::Stop(_) if region.is_none() => call.anchor == own && (call.region.is_none() || argument == 1),
            Mark::Stop(_) => call.anchor == own && call.region == region,
            _ => call.anchor == own,
        };
        match marker.mark {
            Mark::Start(_) | Mark::Begin(_) if is_known => {
                let is_range = matches!(marker.mark, Mark::Begin(_));
                let call = Call::new(context.log.new_id(), region, if is_range { Anchor::Free } else { own });
                if thread.calls().nth(MAX_DEPTH).is_some() {
                    return context.regions.doubt(region, crate::model::Doubt::TooDeep);
                }
                thread.enter(call, true, context);
                self.ranges
                    .extend(result.filter(|_| is_range).map(|number| ((marker.interface, number), (tid, call.id))));
            }
            Mark::Start(_) | Mark::Begin(_) => {}
            Mark::Stop(_) | Mark::Pop => {
                let stopped = thread.calls().rfind(is_stopped).map(|call| call.id);
                match stopped {
                    Some(id) => self.end_call(tid, id, context),
                    None => {
                        let region = region
                            .or_else(|| (marker.mark == Mark::Pop).then(|| context.regions.annotation(b"(unnamed)")));
                        note(thread, Anomaly::StopWithoutStart, region, context);
                    }
                }
            }
            Mark::End => self
                .ranges
                .remove(&(marker.interface, argument))
                .into_iter()
                .for_each(|(tid, id)| self.end_call(tid, id, context)),
        }
    }
}
