//! Our own failure is never the job's.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{GCC, Lab, MPICH, Profile, own_paths, traced_paths, wait_until};

const BREAKPOINT: u8 = 0xcc;

/// Whether the process has no breakpoint in its code, and no thread is stopped or traced.
fn is_untouched(pid: Pid) -> bool {
    let process = procfs::process::Process::new(pid.as_raw()).unwrap();
    let is_free = |status: procfs::process::Status| status.tracerpid == 0 && !status.state.starts_with(['t', 'T']);
    let memory = process.mem().unwrap();
    let is_original = |map: &procfs::process::MemoryMap| {
        let procfs::process::MMapPath::Path(path) = &map.pathname else { return true };
        let [mut live, mut stored] = [(); 2].map(|()| vec![0; (map.address.1 - map.address.0) as usize]);
        let length = std::fs::File::open(path).unwrap().read_at(&mut stored, map.offset).unwrap();
        memory.read_exact_at(&mut live, map.address.0).is_ok()
            && live.iter().zip(&stored[..length]).all(|(live, stored)| *live != BREAKPOINT || live == stored)
    };
    let maps = process.maps().unwrap();
    process.tasks().unwrap().flatten().all(|task| task.status().is_ok_and(is_free))
        && maps.iter().filter(|map| map.perms.contains(procfs::process::MMPermissions::EXECUTE)).all(is_original)
}

#[test]
fn two_hundred_attaches_and_fifty_kills_leave_an_mpi_job_correct() {
    let lab = Lab::alone();
    let job = lab.start_gated(&MPICH.job(2, "busy.cpp"), 2);
    lab.open("start");
    let attach = |cycle: u64| {
        let tool = lab
            .start(&format!("nesmik-trace -o out{cycle} --pid {} -f 't_*' --record-only --duration 20ms", job.pid()));
        if cycle % 4 != 3 {
            return drop(tool.finish().ok());
        }
        // At any moment from before the attach to the detach: the front end, the collector, or both.
        std::thread::sleep(Duration::from_millis(20 + cycle * 37 % 200 * 5));
        match cycle % 3 {
            0 => tool.signal(Signal::SIGKILL),
            1 => tool.signal_group(Signal::SIGKILL),
            _ => {
                tool.children().into_iter().for_each(|collector| _ = kill(collector, Signal::SIGKILL));
                tool
            }
        }
        .finish();
    };
    // Several at once, since each mostly waits for the kernel.
    std::thread::scope(|scope| {
        (0..5).for_each(|lane| _ = scope.spawn(move || (40 * lane..40 * (lane + 1)).for_each(attach)))
    });
    lab.attach(&job, "--duration 20ms").finish().ok();
    for thread in lab.profile().0["threads"].as_array().unwrap() {
        wait_until("the probes to go", || is_untouched(Pid::from_raw(thread["pid"].as_i64().unwrap() as i32)));
    }
    assert_eq!(lab.profile().ranks(), [0, 1]);
    lab.open("end");
    job.finish().ok();
}

#[test]
fn core_after_sigkill_the_probes_are_gone_and_the_recording_has_its_last_second() {
    let lab = Lab::new();
    let job = lab.start_gated(&format!("{} 100 1000", GCC.program("steps.c")), 1);
    let tool = lab.attach(&job, "-f 't_*' --level trace");
    assert!(!is_untouched(job.pid()));
    lab.open("start");
    lab.wait_at("end", 1);
    std::thread::sleep(Duration::from_secs(1));
    tool.signal_group(Signal::SIGKILL).finish();
    wait_until("the probes to go", || is_untouched(job.pid()));
    lab.open("end");
    let events = lab.ok("nesmik-trace convert out -b Default").says("cut short");
    assert_eq!(traced_paths(&events.stdout), own_paths(&job.finish().ok().stdout));
    assert_eq!(lab.profile().region("t_step")["exact"], false);
}

#[test]
fn a_launched_job_outlives_us_even_while_it_is_held() {
    let lab = Lab::new();
    let family = format!("{} {} 300", GCC.program("family.c"), GCC.with("-O2 -shared -fPIC").program("plugin.c"));
    for (signal, delay) in [(Signal::SIGKILL, 30), (Signal::SIGKILL, 77), (Signal::SIGKILL, 130)] {
        let tool = lab.start_trace(&format!("-f 't_*' -- sh -c 'rm -f done; {family} && touch done'")).attached();
        std::thread::sleep(Duration::from_millis(delay));
        kill(tool.children()[0], signal).unwrap();
        tool.finish().exits(1).says("the collector has died").prints("path 300 t_plugin");
        assert!(lab.path("done").exists());
    }
}

#[test]
fn a_size_limit_or_a_full_disk_cuts_the_timeline_and_keeps_the_totals() {
    let lab = Lab::alone();
    let arguments = format!("-f 't_*' --level trace -- {} 300000", GCC.program("steps.c"));
    let check = |run: crate::harness::Finished| {
        let expected = own_paths(&run.says("the timeline is cut").stdout);
        let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
        assert!((1..300_000).contains(&paths["t_run t_step"]));
        lab.profile().assert_counts(&expected).assert_exact("cut");
        assert!(lab.profile().0["timeline_cut_ns"].is_u64());
    };
    check(lab.trace(&format!("--max-size 500KB {arguments}")).ok());
    assert!(lab.ok("cat out/recording/* | wc -c").stdout.trim().parse::<u32>().unwrap() <= 500_000);
    let script = format!(
        "mount -t tmpfs -o size=1500k none small; nesmik-trace -o small/out --max-overhead off {arguments}; cp -r small/out ."
    );
    check(lab.ok(&format!("rm -r out; mkdir small; unshare --mount sh -ec \"{script}\"")));
}

#[test]
fn a_stalled_reader_costs_marked_events_and_never_blocks_the_job() {
    let lab = Lab::alone();
    let job = lab.start_gated(&format!("{} 500000", GCC.program("steps.c")), 1);
    let tool = lab.attach(&job, "-f 't_*'").signal(Signal::SIGSTOP);
    lab.open("start");
    lab.open("end");
    job.finish().ok();
    tool.signal(Signal::SIGCONT).finish().ok().says("events were lost");
    assert!(lab.profile().0["lost_events"].as_u64() > Some(0));
    assert_eq!(lab.profile().region("t_step")["exact"], false);
}

fn check_two_tracers(lab: &Lab, line: &str) {
    let job = lab.start_gated(line, 1);
    let other = lab.start(&format!("nesmik-trace -o other -f 't_*' --max-overhead off --pid {}", job.pid())).attached();
    let (job, _) = lab.trace_to_end(job, "-f 't_*' -b Default --record-only");
    other.finish().ok();
    lab.assert_paths(&job);
    Profile(lab.json("other/profile.json")).assert_counts(&own_paths(&job.stdout)).assert_exact("other");
}

#[test]
fn core_two_tracers_both_give_right_answers() {
    check_two_tracers(&Lab::new(), &format!("{} 3000 1", GCC.program("steps.c")));
}

#[test]
fn two_tracers_both_follow_forks_and_libraries() {
    let plugin = GCC.with("-O2 -shared -fPIC").program("plugin.c");
    check_two_tracers(&Lab::alone(), &format!("{} {plugin} 30", GCC.program("family.c")));
}

#[test]
fn core_a_bystander_is_spared_or_reported_and_never_recorded() {
    let lab = Lab::new();
    let steps = GCC.program("steps.c");
    for (targets, is_spared) in [(1, true), (6, false)] {
        let job = lab.start_gated(&format!("bash -c 'for _ in $(seq {targets}); do {steps} 10 & done; wait'"), targets);
        let tool = lab.attach(&job, "-f t_step");
        let bystander = lab.start(&format!("mkdir aside; cd aside; touch start; exec env GATED=1 {steps} 1000"));
        lab.wait_at("aside/end", 1);
        assert_eq!(is_untouched(bystander.pid()), is_spared);
        ["aside/end", "start", "end"].into_iter().for_each(|gate| lab.open(gate));
        bystander.finish().ok();
        job.finish().ok();
        lab.ok("rm -r aside");
        assert_eq!(tool.finish().ok().stderr.contains("other processes that use the same files"), !is_spared);
        lab.profile().assert_calls(&[("t_step", 10 * targets)]).assert_exact("bystander");
    }
}
