//! Our messages against those that programs log themselves, as Python's OTF2 reader sees them.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::harness::{Lab, MPICH, Mpi, OPEN_MPI, wait_until};

/// Sender, receiver, tag and bytes.
type Envelope = [u64; 4];

/// With its round and its communicator's name.
fn logged(lab: &Lab) -> Vec<(u64, Envelope, String)> {
    let parse = |line: &str| {
        let words = line.split(' ').collect_vec();
        (words[1].parse().unwrap(), [2, 3, 4, 5].map(|index| words[index].parse().unwrap()), words[6].to_owned())
    };
    lab.ok("cat ?.log").stdout.lines().map(parse).collect()
}

/// Each of ours is logged, with one communicator for each name. Returns the rounds of the logged ones that we lack.
fn compare(lab: &Lab, read: &Value, context: &str) -> Vec<u64> {
    let mut logged = logged(lab).into_iter().into_group_map_by(|(_, envelope, _)| *envelope);
    let mut names: HashMap<u64, String> = HashMap::new();
    for message in read["otf2"]["messages"].as_array().unwrap() {
        let [from, to, tag, bytes, communicator]: [u64; 5] = serde_json::from_value(message.clone()).unwrap();
        let alike = logged.entry([from, to, tag, bytes]).or_default();
        let index = alike.iter().rposition(|(.., name)| names.get(&communicator).is_none_or(|own| own == name));
        // Where one envelope is sent on two communicators, the first unnamed one is taken.
        let first =
            alike.iter().position(|(.., name)| !names.contains_key(&communicator) && !names.values().contains(name));
        let (.., name) = alike.remove(first.or(index).unwrap_or_else(|| panic!("{context}: {message} was never sent")));
        names.insert(communicator, name);
    }
    assert!(names.values().all_unique(), "{context}: {names:?}");
    logged.into_values().flatten().map(|(round, ..)| round).collect()
}

fn assert_all_matched(lab: &Lab, context: &str) {
    let counts = &lab.profile().0["messages"];
    assert!(counts["sent"].as_u64() > Some(0) && counts["matched"] == counts["sent"], "{context}: {counts}");
    for key in ["unmatched_sends", "unmatched_receives", "unmatched_collective_calls", "unknown_calls"] {
        assert_eq!(counts[key], 0, "{context}: {counts}");
    }
}

fn check_whole(lab: &Lab, context: &str) -> Value {
    assert_all_matched(lab, context);
    let read = lab.read_timelines("out");
    assert_eq!(compare(lab, &read, context), [0; 0], "{context}");
    read
}

fn check_c(mpi: Mpi) {
    let (lab, context) = (Lab::alone(), mpi.launcher);
    lab.trace(&format!("-b OTF2,Paraver,Perfetto -- {} 1", mpi.job(4, "messages.c"))).ok();
    let read = check_whole(&lab, context);
    let sent = read["otf2"]["messages"].as_array().unwrap().len();
    assert_eq!(
        (read["paraver"]["messages"].as_array().unwrap().len(), &read["perfetto"]["flows"]),
        (sent, &sent.into())
    );
    let collectives = read["otf2"]["collectives"].as_array().unwrap();
    for call in [
        json!([1, "BCAST", 160, 40]),
        json!([2, "GATHERV", 12, 40]),
        json!([3, "ALLTOALL", 48, 48]),
        json!([0, "ALLREDUCE", 8, 8]),
    ] {
        assert!(collectives.contains(&call), "{context}: {call} is not in {collectives:?}");
    }
    for (call, volume, bytes) in [
        ("MPI_Neighbor_alltoall", "bytes_sent", 40),
        ("MPI_Put", "bytes_put", 24),
        ("MPI_Get", "bytes_get", 48),
        ("MPI_File_write_at_all", "io_bytes_written", 80),
    ] {
        assert_eq!(lab.profile().region(call)["bytes"][volume], 4 * bytes, "{context}: {call}");
    }

    // In mid-run, with the communicators and the datatype long made.
    let job = lab.start_gated(&format!("{} 0", mpi.job(4, "messages.c")), 4);
    let round = || logged(&lab).iter().map(|(round, ..)| *round).max().unwrap_or(0);
    lab.open("start");
    wait_until("the first round", || round() > 0);
    let tool = lab.attach(&job, "-b OTF2");
    let attached = round();
    wait_until("two whole rounds", || round() > attached + 2);
    lab.open("end");
    job.finish().ok();
    tool.finish().ok();
    let missing = compare(&lab, &lab.read_timelines("out"), context);
    assert!(
        missing.iter().all(|&round| round <= attached + 1),
        "{context}: attached in {attached}, and lacks some of {:?}: {}",
        missing.iter().max(),
        lab.profile().0["messages"]
    );
}

fn check_fortran(mpi: Mpi, bindings: &[&'static str]) {
    let lab = Lab::new();
    for &binding in bindings {
        let (line, context) = (mpi.with(binding).job(4, "messages.F90"), format!("{} {binding}", mpi.launcher));
        lab.trace(&format!("-b OTF2 -- {line}")).ok();
        check_whole(&lab, &context);
        lab.trace_attached(&line, 4, "-b OTF2");
        check_whole(&lab, &context);
    }
}

const BINDINGS: [&str; 3] = ["-O2 -DBINDING=77 -fallow-argument-mismatch", "-O2 -DBINDING=90", "-O2 -DBINDING=8"];

fn open_mpi_5() -> Mpi {
    Mpi::installed("openmpi-5", "--oversubscribe")
}

#[test]
fn open_mpi_4_in_c() {
    check_c(OPEN_MPI);
}

#[test]
fn open_mpi_5_in_c() {
    check_c(open_mpi_5());
}

#[test]
fn mpich_4_in_c() {
    check_c(MPICH);
}

#[test]
fn the_standard_abi_of_mpich_5_in_c() {
    check_c(Mpi::installed("mpich-5", "").with("-O2 -mpi-abi"));
}

#[test]
fn open_mpi_4_in_fortran() {
    check_fortran(OPEN_MPI, &BINDINGS);
}

#[test]
fn open_mpi_5_in_fortran() {
    check_fortran(open_mpi_5(), &BINDINGS);
}

#[test]
fn mpich_in_fortran() {
    check_fortran(MPICH, &BINDINGS);
    check_fortran(Mpi::installed("mpich-5", ""), &BINDINGS[..1]);
}

#[test]
fn every_message_of_lammps_is_matched() {
    let lab = Lab::alone();
    lab.trace(&format!("-- {}", crate::mpi::melt(&lab, 100))).ok();
    assert_all_matched(&lab, "LAMMPS");
}

#[test]
fn every_message_of_hpcc_is_matched() {
    let lab = Lab::alone();
    lab.ok("sed -E 's/^1000( +Ns)/160\\1/; s/^2( +Ps)/1\\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt");
    lab.trace(&format!("-- {} 2 hpcc", OPEN_MPI.launcher)).ok();
    assert!(lab.read("hpccoutf.txt").contains("Success=1"));
    assert_all_matched(&lab, "hpcc");
}

#[test]
fn every_collective_of_elk_is_matched() {
    let lab = Lab::alone();
    let cell = "avec\n1 1 0\n1 0 1\n0 1 1\n\nscale\n3.8293\n\natoms\n1\n'Al.in'\n1\n0 0 0 0 0 0\n\nngridk\n2 2 2\n";
    lab.write("elk.in", format!("tasks\n0\n\nmaxscl\n2\n\nsppath\n'/usr/share/elk-lapw/species/'\n\n{cell}"));
    lab.trace(&format!("-- {} 2 -x OMP_NUM_THREADS=1 elk-lapw", OPEN_MPI.launcher)).ok();
    let counts = &lab.profile().0["messages"];
    assert!(counts["matched_collective_calls"].as_u64() > Some(20) && counts["matched"] == counts["sent"], "{counts}");
    assert_eq!((&counts["unmatched_collective_calls"], &counts["unknown_calls"]), (&0.into(), &0.into()));
}
