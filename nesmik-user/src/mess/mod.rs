//! MESS: how hard a memory system is pressed, from its traffic and its bandwidth-latency curves.

mod files;

pub use files::load;

/// In the order of `mess-prv`'s event types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    WriteRatio,
    Bandwidth,
    MaxBandwidth,
    Latency,
    LeadOffLatency,
    MaxLatency,
    Stress,
    Reads,
    Writes,
}

impl Metric {
    /// Each with its name and its unit.
    pub const ALL: [(Self, &str, &str); 9] = [
        (Self::WriteRatio, "Write ratio", "% of writes"),
        (Self::Bandwidth, "Bandwidth", "GB/s"),
        (Self::MaxBandwidth, "Maximum bandwidth", "GB/s"),
        (Self::Latency, "Latency", "ns"),
        (Self::LeadOffLatency, "Lead-off latency", "ns"),
        (Self::MaxLatency, "Maximum latency", "ns"),
        (Self::Stress, "Stress score", ""),
        (Self::Reads, "Mean number of memory reads per second", ""),
        (Self::Writes, "Mean number of memory writes per second", ""),
    ];
}

/// By [`Metric`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Metrics(pub [f64; Metric::ALL.len()]);

impl std::ops::Index<Metric> for Metrics {
    type Output = f64;

    fn index(&self, metric: Metric) -> &f64 {
        &self.0[metric as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub read_percent: f64,
    /// A socket's bandwidth in GB/s, ascending, and the latency there in cycles. There are at least two.
    pub points: Vec<[f64; 2]>,
    longest: f64,
}

impl Curve {
    fn new(read_percent: f64, mut points: Vec<[f64; 2]>) -> Option<Self> {
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let longest = points.iter().map(|point| point[1]).fold(0.0, f64::max);
        (points.len() >= 2 && longest > points[0][1]).then_some(Self { read_percent, points, longest })
    }

    /// The latency and the stress at a bandwidth.
    fn at(&self, bandwidth: f64) -> (f64, f64) {
        let lead_off = self.points[0][1];
        let next = self.points.partition_point(|point| point[0] <= bandwidth);
        let (Some(before), Some(&[x2, y2])) = (next.checked_sub(1), self.points.get(next)) else {
            return if next == 0 { (lead_off, 0.0) } else { (self.longest, 1.0) };
        };
        let [x1, y1] = self.points[before];
        let latency = y1 + (bandwidth - x1) * (y2 - y1) / (x2 - x1);
        let angle = (y2 - y1).atan2(x2 - x1).to_degrees();
        (latency, (0.8 * (latency - lead_off) / (self.longest - lead_off) + 0.2 * angle / 90.0).max(0.0))
    }
}

#[derive(Clone, Debug)]
pub struct System {
    pub line_bytes: f64,
    pub gigahertz: f64,
    /// By ascending share of reads. Without any, traffic is all that is known.
    pub curves: Vec<Curve>,
}

impl Default for System {
    fn default() -> Self {
        Self { line_bytes: 64.0, gigahertz: 1.0, curves: Vec::new() }
    }
}

impl System {
    /// The metrics that it can give.
    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        let is_known = |it: &Metric| !self.curves.is_empty() || !(Metric::MaxBandwidth..=Metric::Stress).contains(it);
        Metric::ALL.into_iter().map(|it| it.0).filter(is_known)
    }

    /// `rates` are cache lines read and written per nanosecond, by one of a socket's `parts` equal parts.
    pub fn judge(&self, [reads, writes]: [f64; 2], parts: usize) -> Metrics {
        if reads + writes <= 0.0 {
            return Metrics::default();
        }
        let (bandwidth, read_percent) = ((reads + writes) * self.line_bytes, 100.0 * reads / (reads + writes));
        let distance = |curve: &Curve| (curve.read_percent - read_percent).abs();
        // Of two that are equally near, the one with more reads.
        let curve = self.curves.iter().rev().min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let [most, latency, lead_off, longest, stress] = curve.map_or([0.0; 5], |curve| {
            let (latency, stress) = curve.at(bandwidth * parts as f64);
            let [latency, lead_off, longest] =
                [latency, curve.points[0][1], curve.longest].map(|it| it / self.gigahertz);
            [curve.points[curve.points.len() - 1][0], latency, lead_off, longest, stress]
        });
        Metrics([100.0 - read_percent, bandwidth, most, latency, lead_off, longest, stress, reads * 1e9, writes * 1e9])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn stress_and_latency_stay_within_their_curve(
            points in prop::collection::vec([0.0..300.0, 100.0..900.0], 2..9),
            rates in [0.0..4.0, 0.001..4.0],
        ) {
            let system = System { curves: Curve::new(50.0, points).into_iter().collect(), ..System::default() };
            let metrics = system.judge(rates, 1);
            prop_assert!((0.0..=1.0).contains(&metrics[Metric::Stress]));
            prop_assert!(metrics[Metric::Latency] <= metrics[Metric::MaxLatency] + 1e-9);
        }
    }
}
