//! The HTML report in a real browser. `tests/report/check.py` has the checks.

use crate::harness::{Lab, MPICH, SOFTWARE, checkout, installed};
use crate::sockets::{MEMORY, write_mess};

#[test]
fn a_reader_finds_the_run_in_the_report() {
    let (lab, job) = (Lab::alone(), MPICH.with("-O2 -fopenmp").job(2, "lopsided.c"));
    let energy = [("cpumask", "0,1"), ("events/energy-pkg", "config=0"), ("events/energy-pkg.scale", "1e-7")];
    lab.sysfs().live_memory().pmu("power", SOFTWARE, &energy);
    write_mess(&lab);
    lab.write("control", "!trace()\n!profile(\"t_untraced\")\n");
    let trace = "OMP_WAIT_POLICY=passive sh on-tree nesmik-trace --max-overhead off -f 't_*' -b HTML,TALP";
    let mess = "--mess-config mess.json --mess-curves curves --mess-channels";
    lab.ok(&format!("{trace} -o out -c control --counters ru_minflt {MEMORY} --energy {mess} -- {job}"));
    lab.ok(&format!("{trace} -o profile --level profile -- {job}")).says("HTML lacks a timeline");
    lab.ok("nesmik-trace convert out -o events -b Default >events.txt
            nesmik-trace convert out -o reduced -b HTML --html-detail 300
            nesmik-trace convert out -o window -b HTML --from 300ms --to 700ms
            mkdir unfinished; cp -r out/recording unfinished; truncate -s -9 unfinished/recording/*.nsk
            nesmik-trace convert unfinished -b HTML");
    lab.slow(&format!(
        "{} -B {} .",
        installed("python/bin/python"),
        checkout().join("tests/report/check.py").display()
    ));
}
