use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

/// Calls by call path, whose names are joined by spaces.
pub type Paths = BTreeMap<String, u64>;

/// From the lines that `own.h` prints.
pub fn own_paths(stdout: &str) -> Paths {
    let mut paths = Paths::new();
    for (count, path) in stdout.lines().filter_map(|line| line.strip_prefix("path ")?.split_once(' ')) {
        *paths.entry(path.into()).or_default() += count.parse::<u64>().unwrap();
    }
    paths
}

/// From the lines of the `Default` back end, which must be balanced and in the order of time.
pub fn traced_paths(stdout: &str) -> Paths {
    let mut stacks: HashMap<(&str, &str), Vec<&str>> = HashMap::new();
    let (mut paths, mut last) = (Paths::new(), 0.0);
    for line in stdout.lines() {
        let [time, _, process, "tid", thread, verb, name] = line.splitn(7, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert!(std::mem::replace(&mut last, time.parse::<f64>().unwrap()) <= last, "{line}");
        let stack = stacks.entry((process, thread)).or_default();
        if verb == "stop" {
            assert_eq!(stack.pop(), Some(name), "{line}");
            continue;
        }
        stack.push(name);
        // A call that goes on from another fiber's turn, or from the parent, is no new one.
        if verb == "start" {
            *paths.entry(stack.join(" ")).or_default() += 1;
        }
    }
    assert!(stacks.values().all(Vec::is_empty));
    paths
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() <= tolerance + 1e-9, "{value} is not {expected} ± {tolerance}");
}

/// `profile.json`.
pub struct Profile(pub Value);

impl Profile {
    pub fn regions(&self) -> impl Iterator<Item = &Value> {
        self.0["regions"].as_array().unwrap().iter()
    }

    #[track_caller]
    pub fn region(&self, name: &str) -> &Value {
        self.regions()
            .find(|region| region["name"] == name)
            .unwrap_or_else(|| panic!("no {name} in {:?}", self.counts()))
    }

    pub fn counts(&self) -> BTreeMap<&str, u64> {
        self.regions().map(|region| (region["name"].as_str().unwrap(), region["calls"].as_u64().unwrap())).collect()
    }

    pub fn calls(&self, name: &str) -> u64 {
        self.counts().get(name).copied().unwrap_or(0)
    }

    /// A count of 0 means that the region is absent.
    #[track_caller]
    pub fn assert_calls(&self, expected: &[(&str, u64)]) -> &Self {
        assert_eq!(expected.iter().map(|&(name, _)| (name, self.calls(name))).collect::<Vec<_>>(), expected);
        self
    }

    #[track_caller]
    pub fn assert_counts(&self, paths: &Paths) -> &Self {
        let mut expected: BTreeMap<&str, u64> = BTreeMap::new();
        paths.iter().for_each(|(path, count)| *expected.entry(path.rsplit(' ').next().unwrap()).or_default() += count);
        assert_eq!(self.counts(), expected);
        self
    }

    #[track_caller]
    pub fn assert_exact(&self, context: &str) -> &Self {
        assert_eq!(self.0["lost_events"], 0);
        self.regions().for_each(|region| assert_eq!(region["exact"], true, "{context}: {region}"));
        self
    }

    /// Of each thread that has one.
    pub fn ranks(&self) -> Vec<u64> {
        self.0["threads"].as_array().unwrap().iter().filter_map(|thread| thread["rank"].as_u64()).collect()
    }
}
