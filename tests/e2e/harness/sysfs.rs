//! Trees that stand in for the PMUs and the powercap zones of sysfs, in a mount namespace.

use super::{Lab, has_two_cpus};

pub const SOFTWARE: u32 = 1;

pub struct Sysfs<'a>(&'a Lab);

impl Lab {
    /// Starts with the software PMU alone.
    pub fn sysfs(&self) -> Sysfs<'_> {
        self.ok("rm -rf pmus class; mkdir -p pmus class/powercap");
        let mounts = "mount -o bind pmus /sys/bus/event_source/devices; mount -o bind class /sys/class";
        self.write("on-tree", format!("exec unshare -m sh -ec '{mounts}; exec \"$@\"' sh \"$@\""));
        Sysfs(self).pmu("software", SOFTWARE, &[])
    }
}

impl Sysfs<'_> {
    fn folder(self, folder: &str, files: &[(&str, &str)]) -> Self {
        for (name, content) in files {
            let path = self.0.path(&format!("{folder}/{name}"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{content}\n")).unwrap();
        }
        self
    }

    pub fn pmu(self, name: &str, kind: u32, files: &[(&str, &str)]) -> Self {
        self.folder(&format!("pmus/{name}"), &[files, &[("type", &kind.to_string())]].concat())
    }

    pub fn zone(self, zone: &str, name: &str, range: u64) -> Self {
        let files = [("name", name), ("energy_uj", "0"), ("max_energy_range_uj", &range.to_string())];
        self.folder(&format!("class/powercap/{zone}"), &files)
    }

    /// Two controllers, for which each of up to two CPUs is a socket. A nanosecond is a read, and a page fault a write.
    pub fn live_memory(self) -> Self {
        let files = [
            ("cpumask", if has_two_cpus() { "0,1" } else { "0" }),
            ("format/event", "config:0-7"),
            ("events/cas_count_read", "event=0"),
            ("events/cas_count_write", "event=2"),
        ];
        self.pmu("uncore_imc_0", SOFTWARE, &files).pmu("uncore_imc_1", SOFTWARE, &files)
    }
}
