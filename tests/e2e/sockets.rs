//! Uncore counters and energy, on trees that stand in for sysfs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::{Itertools, iproduct};
use serde_json::Value;

use crate::harness::{GCC, GUEST, Lab, MPICH, SOFTWARE, assert_near, has_two_cpus};

pub const MEMORY: &str = "--uncore UNC_M_CAS_COUNT:RD,UNC_M_CAS_COUNT:WR";
const INTEL: [(&str, &str); 2] = [("format/event", "config:0-7"), ("format/umask", "config:8-15")];

/// The lines of the sockets' counters.
fn expansion(lab: &Lab, options: &str) -> Vec<String> {
    let run = lab.ok(&format!("sh on-tree nesmik-trace --dry-run --counters none {options}"));
    run.stdout.lines().skip(2).map(String::from).sorted().collect()
}

/// `kind` gives the PMU's type for a socket and a channel.
fn expected(prefix: &str, cpus: [u32; 2], channels: u32, codes: [u32; 2], kind: fn(u32, u32) -> u32) -> Vec<String> {
    let lines = iproduct!((0..).zip(cpus), 0..channels, ["RD", "WR"].into_iter().zip(codes));
    let line = |((socket, cpu), channel, (direction, code))| {
        let event = format!("type={} config={code:#x} cpu={cpu}", kind(socket, channel));
        format!("{prefix}_unc_imc{channel}::UNC_M_CAS_COUNT:{direction}:cpu={cpu}\t{event}\tsocket {socket}")
    };
    lines.map(line).sorted().collect()
}

fn intel(lab: &Lab, cpus: &str, channels: u32, events: &[(&str, &str)], processor: &str) {
    let files = [&INTEL[..], &[("cpumask", cpus)], events].concat();
    let tree =
        (0..channels).fold(lab.sysfs(), |tree, number| tree.pmu(&format!("uncore_imc_{number}"), 20 + number, &files));
    tree.pmu("uncore_imc_free_running_0", 90, &files).pmu("cpu", 4, &[("caps/pmu_name", processor)]);
}

#[test]
fn names_expand_over_the_controllers_and_sockets_of_each_processor() {
    let lab = Lab::new();
    let named = |read, write| [("events/cas_count_read", read), ("events/cas_count_write", write)];
    let marenostrum = expected("spr", [0, 56], 8, [0xcf05, 0xf005], |_, channel| 20 + channel);
    assert_eq!(marenostrum.len(), 32);
    for events in [&[][..], &named("event=0x05,umask=0xcf", "event=0x05,umask=0xf0")] {
        intel(&lab, "0,56", 8, events, "sapphire_rapids");
        assert_eq!(expansion(&lab, MEMORY), marenostrum);
    }
    assert_eq!(expansion(&lab, "--uncore uncore_imc/cas_count_read/,imc/event=5,umask=0xf0/"), marenostrum);
    lab.write("extrae.xml", "<trace><counters enabled='yes'><uncore enabled='yes' period='20m'>\n UNC_M_CAS_COUNT:RD, unc_m_cas_count.wr\n</uncore></counters></trace>");
    assert_eq!(expansion(&lab, "--extrae-config extrae.xml"), marenostrum);
    lab.ok("sh on-tree nesmik-trace --dry-run --extrae-config extrae.xml").prints("32 counters of sockets every 20ms");
    let one = "spr_unc_imc3::UNC_M_CAS_COUNT:RD:cpu=56";
    assert_eq!(expansion(&lab, &format!("--uncore {one}")), [format!("{one}\ttype=23 config=0xcf05 cpu=56\tsocket 1")]);
    lab.run(&format!("sh on-tree nesmik-trace --dry-run --uncore {one}7"))
        .exits(2)
        .says(&format!("exist here are {one}"));

    intel(&lab, "0,24", 6, &named("event=0x04,umask=0x03", "event=0x04,umask=0x0c"), "skylake");
    assert_eq!(expansion(&lab, MEMORY), expected("skx", [0, 24], 6, [0x304, 0xc04], |_, channel| 20 + channel));

    let halves = [
        ("events/cas_count_read_sch0", "event=0x05,umask=0xcf"),
        ("events/cas_count_read_sch1", "event=0x06,umask=0xcf"),
    ];
    intel(&lab, "0", 1, &halves, "granite_rapids");
    assert!(
        expansion(&lab, "--uncore UNC_M_CAS_COUNT:RD")[0].contains("config=0xcf05 cpu=0 + type=20 config=0xcf06 cpu=0")
    );

    (0..24).fold(lab.sysfs(), |tree, number| {
        let files = [INTEL[0], ("format/rdwrmask", "config:8-9"), ("cpumask", if number < 12 { "0" } else { "96" })];
        tree.pmu(&format!("amd_umc_{number}"), 20 + number, &files)
    });
    assert_eq!(
        expansion(&lab, MEMORY),
        expected("amd", [0, 96], 12, [0x10a, 0x20a], |socket, channel| 20 + 12 * socket + channel)
    );
}

/// One curve, straight from 100 cycles at no load to 356 at 256 GB/s, so that its angle is 45 degrees.
pub fn write_mess(lab: &Lab) {
    lab.write("mess.json", r#"{"memory_system": "m", "cpu_model": "c", "cpu_freq_ghz": 2, "cache_line_bytes": 64}"#);
    lab.ok("mkdir curves; printf '# MB/s, cycles\\n256000 356\\n0 100\\n' >curves/bwlat_100.txt");
}

/// Each socket reads two lines of 64 bytes a nanosecond.
fn assert_pressed(node: &Value) {
    // In the emulator, time passes between reading a counter and reading the clock.
    let jitter = if std::env::var_os(GUEST).is_some() { 10.0 } else { 1.0 };
    assert_near(&node["bandwidth_gb_s"], if has_two_cpus() { 256.0 } else { 128.0 }, 3.0 * jitter);
    assert_near(&node["stress"], 0.8 * 0.5 + 0.2 * 0.5, 0.01 * jitter);
}

#[test]
fn real_samples_reach_every_timeline_as_the_sockets_and_mess_judges_them() {
    let lab = Lab::alone();
    lab.sysfs().live_memory();
    write_mess(&lab);
    let (mess, job) = ("--mess-config mess.json --mess-curves curves", MPICH.job(2, "phases.c"));
    lab.ok(&format!(
        "sh on-tree nesmik-trace -o out {MEMORY} --period 10ms {mess} -f 't_*' -b Paraver,OTF2,Perfetto -- {job}"
    ))
    .says("Stress");
    let (profile, read) = (lab.profile(), lab.read_timelines("out"));
    assert_pressed(&profile.0["node"]);
    assert_pressed(&profile.region("MPI_Barrier")["node"]);
    let (time, counter) = (profile.0["duration_ns"].as_f64().unwrap(), "skx_unc_imc1::UNC_M_CAS_COUNT:RD:cpu=1");
    for format in ["paraver", "otf2", "perfetto"] {
        let socket = &read[format]["sockets"]["1"];
        assert_near(&socket[counter]["sum"], time, time * 0.02);
        assert_near(&socket[counter]["samples"], time / 1e7, time / 1e8 + 2.0);
        assert_near(&socket["Bandwidth"]["median"], 128.0, 2.0);
        assert_near(&socket["Latency"]["median"], (100.0 + 128.0) / 2.0, 2.0);
    }
    assert!(lab.read("out/memory-stress.cfg").contains("94000007"));

    // Our own trace is an input like Extrae's.
    lab.ok("nesmik-trace mess out/trace.prv again.prv mess.json --curves curves -q");
    let bandwidths = |file| lab.ok(&format!("grep -o ':94000002:[0-9]*' {file} | sort")).stdout;
    assert_eq!(
        bandwidths("again.prv").lines().take(20).collect_vec(),
        bandwidths("out/trace.prv").lines().take(20).collect_vec()
    );

    lab.ok(&format!(
        "nesmik-trace convert out -o part --from 100ms --to 205ms {mess} --mess-channels -b Paraver,OTF2,Perfetto"
    ));
    assert_near(&lab.read_timelines("part")["otf2"]["sockets"]["1"][counter]["sum"], 105e6, 2e6);
    assert!(lab.read("part/trace.row").contains(".Skt1.MC1\n"));
    lab.ok("nesmik-trace convert out -o plain -b Paraver");
    assert_eq!(lab.json("plain/profile.json")["node"].as_object().unwrap().keys().collect_vec(), ["bandwidth_gb_s"]);
}

/// Changes a setting of the whole machine, and so runs in the virtual one alone.
#[test]
fn core_without_privilege_a_perfparanoid_node_gives_the_sockets_and_the_whole_command() {
    let (lab, program) = (Lab::alone(), GCC.program("usage.c"));
    if std::env::var_os(GUEST).is_none() || !lab.ok("hostname").stdout.starts_with("guest") {
        return eprintln!("skipped: this is not the virtual machine");
    }
    let energy = [("cpumask", "0"), ("events/energy-pkg", "config=0"), ("events/energy-pkg.scale", "1e-7")];
    lab.sysfs().live_memory().pmu("power", SOFTWARE, &energy);
    write_mess(&lab);
    let options = format!(
        "{MEMORY} --mess-config mess.json --mess-curves curves --counters page-faults,ru_minflt -b MERIC,Paraver,TALP"
    );
    lab.ok("chmod 777 .; echo nobody:x:65534:65534::/:/usr/bin/sh >/etc/passwd");
    let run = |paranoia| {
        let line = format!("nesmik-trace -o out {options} -- {program} 2");
        lab.run(&format!(
            "sysctl kernel.perf_event_paranoid={paranoia}; sh on-tree su -m nobody -c 'PATH='$PATH' {line}'"
        ))
    };
    run(2).exits(1).says("kernel.perf_event_paranoid is 2");
    run(0).ok().says("regions and MPI calls need privilege").says("TALP is not written");
    let profile = lab.profile();
    assert_pressed(&profile.0["node"]);
    assert_near(&profile.0["node"]["energy_j"], profile.0["duration_ns"].as_f64().unwrap() * 1e-7, 10.0);
    ["page-faults", "ru_minflt"]
        .into_iter()
        .for_each(|name| assert_near(&profile.region("usage")["counters"][name], 4100.0, 100.0));
    assert!(lab.read("out/trace.pcf").contains("skx_unc_imc0::UNC_M_CAS_COUNT:RD:cpu=0 ["));
}

#[test]
fn an_unprivileged_command_is_counted_as_a_whole() {
    let lab = Lab::new();
    let program = format!("sh -c '{0} 1; {0} 2; exit 3'", GCC.program("usage.c"));
    lab.trace(&format!(
        "--unprivileged --counters page-faults,all --uncore software/config=0/ -b OTF2,Paraver,Perfetto -- {program}"
    ))
    .exits(3);
    let counters = lab.profile().region("sh")["counters"].clone();
    ["page-faults", "ru_minflt"].into_iter().for_each(|name| assert_near(&counters[name], 6300.0, 300.0));
    lab.read_timelines("out");
}

/// The values of one key in a region's file, under whichever prefix.
fn meric(lab: &Lab, region: &str, key: &str) -> Vec<f64> {
    let text = lab.read(&format!("out/mericMeasurement/{region}/default.csv"));
    text.lines().filter_map(|line| line.split_once(key)?.1.strip_prefix(',')?.parse().ok()).collect()
}

#[test]
fn energy_across_a_wrap_is_the_nodes_and_counts_once() {
    const RANGE: u64 = 30_000_000;
    let lab = Lab::alone();
    let zones = [
        ("intel-rapl:0", "package-0", 100),
        ("intel-rapl:0:0", "core", 70),
        ("intel-rapl:0:1", "dram", 20),
        ("intel-rapl:1", "package-1", 80),
    ];
    zones.iter().fold(lab.sysfs(), |tree, (zone, name, _)| tree.zone(zone, name, RANGE));
    let (folder, is_over, start) = (lab.path("class/powercap"), AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) && start.elapsed().as_secs() < 60 {
                for (zone, _, watts) in zones {
                    std::fs::write(
                        folder.join("next"),
                        (start.elapsed().as_micros() as u64 * watts % RANGE).to_string(),
                    )
                    .unwrap();
                    std::fs::rename(folder.join("next"), folder.join(zone).join("energy_uj")).unwrap();
                }
                std::thread::sleep(Duration::from_micros(300));
            }
        });
        let job = MPICH.job(2, "phases.c");
        let run = lab.run(&format!("NESMIK_MERIC_ENUMERATE=t_work sh on-tree nesmik-trace -o out -f 't_*' -b MERIC,Paraver,OTF2,Perfetto -- {job}"));
        is_over.store(true, Ordering::Relaxed);
        run.ok();
    });
    let sum = |region, key| meric(&lab, region, key).iter().sum::<f64>();
    for region in ["phases_static", "t_step"] {
        let seconds = sum(region, "AVG Runtime of function [s]");
        assert!(seconds * 100e6 > RANGE as f64);
        for (key, watts) in [("SUM PCKG [J]", 180.0), ("SUM RAM [J]", 20.0), ("SUM Energy consumption [J]", 200.0)] {
            assert_near(&(sum(region, key) / seconds).into(), watts, watts * 0.02);
        }
    }
    let step = lab.profile().region("t_step").clone();
    assert_near(&step["node"]["energy_j"], sum("t_step", "Energy consumption [J]"), 1e-3);
    assert_near(&step["node"]["energy_j"], step["inclusive_ns"].as_f64().unwrap() / 2.0 * 200e-9, 200.0 * 0.03);
    assert_eq!(meric(&lab, "t_step", "Energy consumption [J]").len() as u64, step["calls"].as_u64().unwrap() / 2);
    let second = lab.read("out/mericMeasurement/t_work___1/default.csv");
    assert!(second.starts_with("# CALLTREE;init_0;phases_static_0;t_step_1\n# Job info\n"), "{second}");
    let read = lab.read_timelines("out");
    ["paraver", "otf2", "perfetto"]
        .into_iter()
        .for_each(|format| assert_near(&read[format]["sockets"]["0"]["Power"]["median"], 120.0, 5.0));
}

#[test]
fn without_rapl_meric_gives_times_and_never_zeros() {
    let lab = Lab::new();
    lab.sysfs();
    lab.ok(&format!("sh on-tree nesmik-trace -o out -f 't_*' -b MERIC -- {} 1", GCC.program("usage.c")))
        .says("energy is unavailable");
    assert_near(
        &meric(&lab, "t_recurse", "Runtime of function [s]").into_iter().exactly_one().unwrap().into(),
        lab.profile().region("t_recurse")["inclusive_ns"].as_f64().unwrap() / 1e9,
        1e-6,
    );
    assert!(!lab.ok("cat out/mericMeasurement/*/*").stdout.contains("[J]") && lab.profile().0["node"].is_null());
    assert_eq!(lab.json("out/mericMeasurement/measurementInfo.json")["Note"], "Energy is unavailable");
}
