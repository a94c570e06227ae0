"""Reads each timeline in an output folder with somebody else's reader, and checks it against profile.json.

Prints what the tests compare further, as JSON.
"""

import collections
import gzip
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(sys.argv[1])
PROFILE = json.loads((FOLDER / "profile.json").read_text())
REGIONS = {region["name"]: region for region in PROFILE["regions"]}
# A peak is a level on timelines, and they do not tell where it stood at the start of a cut.
# Totals are by each node's own clock, and timelines by the common one.
DRIFT = 1e-3 if PROFILE["clocks"] else 0
COUNTERS = [counter["name"] for counter in PROFILE["counters"] if counter["name"] != "ru_maxrss"]


class Stacks:
    """Sums calls and inclusive times from enters and leaves, which must be ordered and balanced."""

    def __init__(self):
        self.open = collections.defaultdict(list)
        self.now = collections.defaultdict(int)
        self.calls = collections.Counter()
        self.times = collections.Counter()
        self.totals = collections.defaultdict(collections.Counter)
        self.counts = collections.defaultdict(collections.Counter)

    def reach(self, thread, time):
        assert time >= self.now[thread]
        self.now[thread] = time

    def enter(self, thread, time, name):
        self.reach(thread, time)
        self.open[thread].append((name, time, self.totals[thread].copy()))
        self.calls[name] += 1

    def leave(self, thread, time, expected=None):
        self.reach(thread, time)
        name, since, totals = self.open[thread].pop()
        assert expected in (None, name)
        if all(outer != name for outer, *_ in self.open[thread]):
            self.times[name] += time - since
            self.counts[name] += self.totals[thread] - totals

    def check(self, regions, spell=lambda name: name, counters=COUNTERS):
        assert not any(self.open.values())
        for name, region in regions.items():
            # A region that overlaps another is entered again where that one ends, and so is one at a gap in a team.
            may_split = region["kind"] == "annotation" or PROFILE["coverage"] < 1
            is_split = may_split and self.calls[spell(name)] > region["calls"]
            assert is_split or self.calls[spell(name)] == region["calls"], (name, self.calls[spell(name)])
            error = abs(self.times[spell(name)] - region["inclusive_ns"])
            assert error <= DRIFT * (region["inclusive_ns"] + 1000 * region["calls"]), (name, error)
            for counter in counters:
                assert self.counts[spell(name)][counter] == region["counters"][counter], (name, counter)


class Sockets:
    """The samples of each socket's tracks."""

    def __init__(self):
        self.values = collections.defaultdict(lambda: collections.defaultdict(list))

    def add(self, owner, track, value):
        if socket := re.search(r"(?:Skt|^socket )(\d+)$", owner):
            self.values[socket[1]][track].append(value)

    def summary(self):
        def of(values):
            return {"samples": len(values), "sum": sum(values), "median": statistics.median(values)}

        return {socket: {name: of(it) for name, it in tracks.items()} for socket, tracks in self.values.items()}


def on_timeline():
    """Below the level `trace`, a runtime's calls are in the profile alone."""
    is_whole = "--users-only" not in sys.argv
    return {name: it for name, it in REGIONS.items() if is_whole or it["kind"] in ("function", "annotation")}


def printable(name):
    return name.replace("\n", "\\n")


def plain_ascii(name):
    return "".join(it if it.isascii() else f"\\u{{{ord(it):x}}}" for it in printable(name))


def read_otf2():
    import otf2
    from otf2 import events

    # The binding's own class for intercommunicators wrongly has the fields of a plain one first.
    inter = otf2.definitions.InterComm
    construct = inter._construct.__func__
    inter._construct = classmethod(
        lambda cls, to, ref, name, a, *rest: construct(cls, to, ref, name, a, *rest[1:], a, *rest)
    )

    anchor = str(FOLDER / "traces.otf2")
    printed = subprocess.run(["otf2-print", "--silent", "-Werror", anchor], check=False, capture_output=True)
    assert not printed.returncode and not printed.stderr, printed
    stacks, requests, stand_ins = Stacks(), set(), collections.Counter()
    sends, receives, collectives, teams = [], [], collections.defaultdict(list), collections.Counter()
    counts, sockets, sampled = collections.Counter(), Sockets(), collections.Counter()
    with otf2.reader.open(anchor) as trace:
        for location, event in trace.events:
            counts[location] += 1
            own = int(location.group.name.split()[-1])
            if isinstance(event, events.Metric) and location.type == otf2.LocationType.METRIC:
                member, value = event.metric.metric_class.members[0], event.values[0]
                if member.metric_mode == otf2.MetricMode.ACCUMULATED_START:
                    value, sampled[member] = value - sampled[member], value
                sockets.add(event.metric.scope.name, member.name, value)
            elif isinstance(event, events.Metric):
                names = [member.name for member in event.metric.members]
                stacks.totals[location] = collections.Counter(dict(zip(names, event.values)))
            elif isinstance(event, events.Enter):
                stacks.enter(location, event.time, event.region.name)
            elif isinstance(event, events.Leave):
                name, since, _ = stacks.open[location][-1]
                stand_ins[name] += name in ("MPI_Init", "MPI_Finalize") and since == event.time
                stacks.leave(location, event.time, event.region.name)
            elif hasattr(event, "msg_tag"):
                comm, is_send = event.communicator, hasattr(event, "receiver")
                groups = [comm.groupA, comm.groupB] if hasattr(comm, "groupA") else [comm.group]
                groups = [[int(it.group.name.split()[-1]) for it in group.members] for group in groups]
                peers = groups[-1] if own in groups[0] else groups[0]
                peer = peers[event.receiver if is_send else event.sender]
                ends = [own, peer] if is_send else [peer, own]
                (sends if is_send else receives).append([*ends, event.msg_tag, event.msg_length, comm._ref])
            elif hasattr(event, "collective_op"):
                sizes = [event.size_sent, event.size_received]
                collectives[event.communicator].append([own, str(event.collective_op).split(".")[-1], *sizes])
            elif isinstance(event, events.ThreadTeamBegin):
                assert location in event.thread_team.group.members
                teams[len(event.thread_team.group.members)] += 1
            if hasattr(event, "request_id"):
                begins = isinstance(event, events.MpiIsend) or type(event).__name__.endswith("Request")
                assert begins != ((own, event.request_id) in requests)
                requests ^= {(own, event.request_id)}
        assert all(counts[it] == it.number_of_events for it in trace.definitions.locations)
        threads = len(trace.definitions.locations)
    ranks = {thread["rank"] for thread in PROFILE["threads"]} - {None}
    assert stacks.calls["MPI_Init"] + stacks.calls["MPI_Init_thread"] >= len(ranks)
    assert stacks.calls["MPI_Finalize"] >= len(ranks)
    # A rank whose own is not in the trace has one of no length.
    stacks.calls -= stand_ins
    stacks.check(on_timeline())
    assert sorted(sends) == sorted(receives), "half messages"
    for comm, calls in collectives.items():
        orders = collections.defaultdict(collections.Counter)
        for own, operation, *_ in calls:
            orders[own][operation] += 1
        size = len(comm.groupA.members) + len(comm.groupB.members) if hasattr(comm, "groupA") else None
        assert len(orders) == (size or len(comm.group.members)), "half collectives"
        assert all(order == orders[calls[0][0]] for order in orders.values()), "half collectives"
    calls = [call for calls in collectives.values() for call in calls]
    return {"messages": sends, "collectives": calls, "teams": teams, "threads": threads, "sockets": sockets.summary()}


def read_cube():
    from pycubexr import CubexParser

    with CubexParser(FOLDER / "profile.cubex") as cube:
        visits, times, sent = (
            cube.get_metric_values(cube.get_metric_by_name(name)) for name in ("visits", "time", "bytes_sent")
        )
        calls, exclusive, bytes_sent = collections.Counter(), collections.Counter(), collections.Counter()
        counters = {name: cube.get_metric_values(cube.get_metric_by_name(name)) for name in COUNTERS}
        counts = collections.Counter()
        pending = cube.get_root_cnodes()[0].get_children()
        while pending:
            node = pending.pop()
            pending.extend(node.get_children())
            for name, values in counters.items() if node.region.name not in outer_names(node) else ():
                counts[node.region.name, name] += int(sum(values.cnode_values(node, convert_to_inclusive=True)))
            calls[node.region.name] += int(sum(visits.cnode_values(node)))
            exclusive[node.region.name] += sum(times.cnode_values(node, convert_to_exclusive=True))
            bytes_sent[node.region.name] += int(sum(sent.cnode_values(node)))
    for name, region in REGIONS.items():
        assert calls[name] == region["calls"], name
        assert abs(exclusive[name] - region["exclusive_ns"] / 1e9) < 1e-9, name
        assert bytes_sent[name] == (region["bytes"] or {}).get("bytes_sent", 0), name
        assert all(counts[name, counter] == region["counters"][counter] for counter in COUNTERS), name
    return {"regions": len(calls)}


def outer_names(node):
    return [node.parent.region.name, *outer_names(node.parent)] if node.parent.parent else []


def read_pcf():
    """The values of each type, and its name."""
    labels, names = {}, {}
    for block in (FOLDER / "trace.pcf").read_text().split("EVENT_TYPE\n")[1:]:
        types, _, values = block.partition("VALUES\n")
        values = {int(value): label for value, label in re.findall(r"^(\d+) +(.*)$", values, re.MULTILINE)}
        for kind, name in re.findall(r"^\d +(\d+) +(.*?)(?: [\[(].*)?$", types, re.MULTILINE):
            labels[int(kind)], names[int(kind)] = values, name
    return labels, names


def read_paraver():
    plain = FOLDER / "trace.prv"
    if plain.exists():
        # pertalde does not know the PRECISION of MESS's types.
        copy = "cp $0/trace.{prv,row} .; grep -v ^PRECISION $0/trace.pcf >trace.pcf; ptd comprovar -e trace.prv"
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["bash", "-ec", copy, FOLDER.resolve()], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    text = plain.read_text() if plain.exists() else gzip.decompress((FOLDER / "trace.prv.gz").read_bytes()).decode()
    header, *lines = text.splitlines()
    shape = r"#Paraver \(.*\):(\d+)_ns:\d+\([\d,]+\):[12]:\d+\((.*?)\)(?::\d+\(.*\))?,(\d+)"
    end, tasks, comms = re.fullmatch(shape, header).groups()
    threads = [int(task.split(":")[0]) for task in tasks.split(",")]
    assert [line[0] in "ci" for line in lines] == [index < int(comms) for index in range(len(lines))]
    (labels, names), users, mpi, sockets = read_pcf(), Stacks(), Stacks(), Sockets()
    state_ends, last, messages, misses, states = collections.defaultdict(int), 0, [], 0, collections.Counter()
    for line in lines[int(comms) :]:
        kind, _, application, task, thread, time, *rest = map(int, line.split(":"))
        assert last <= time <= int(end), line
        last, place, pairs = time, (task, thread), list(zip(rest[::2], rest[1::2])) if kind == 2 else []
        if application == 2:
            for event, value in pairs if thread == 1 else ():
                sockets.add(f"socket {task - 1}", names[event], value / 1e8 if event > 94000000 else value)
            continue
        assert thread <= threads[task - 1], line
        users.totals[place].update({names[event]: value for event, value in pairs if names[event] in COUNTERS})
        if kind == 1:
            assert state_ends[place] <= time < rest[0] <= int(end), line
            state_ends[place] = rest[0]
            states[rest[1]] += rest[0] - time
        elif kind == 3:
            assert time <= rest[0] and time <= rest[6] and rest[5] <= rest[6], line
            messages.append([task - 1, rest[3] - 1, rest[8], rest[7]])
        for event, value in pairs:
            assert not labels[event] or value in labels[event], line
            misses += value if event in (50000300, 50000304) else 0
            stacks = users if event == 60000019 else mpi if 50000001 <= event <= 50000005 else None
            if stacks and value:
                stacks.enter(place, time, labels[event][value].removesuffix(" ~"))
            elif stacks:
                stacks.leave(place, time)
            if 81000 <= event < 82000:
                assert value == 0 or labels[event] is labels[81000]
    regions = on_timeline().items()
    users.check({name: it for name, it in regions if it["kind"] in ("function", "annotation")}, plain_ascii)
    calls = {name: it for name, it in regions if it["kind"] == "mpi"}
    assert sum(mpi.calls.values()) + misses == sum(it["calls"] for it in calls.values())
    is_renamed = re.compile(r"Test|probe|_c$|Init_thread").search
    mpi.check(
        {name: it for name, it in calls.items() if not is_renamed(name) and name + "_c" not in calls}, counters=[]
    )
    return {
        "messages": messages,
        "misses": misses,
        "states": states,
        "regions": labels.get(60000019),
        "sockets": sockets.summary(),
    }


def read_perfetto():
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace.FromString((FOLDER / "trace.pftrace").read_bytes())
    names, tracks, stacks, flows, ended = {}, set(), Stacks(), set(), 0
    counters, sockets = {}, Sockets()
    for packet in trace.packet:
        if packet.track_descriptor.HasField("counter"):
            counters[packet.track_descriptor.uuid] = packet.track_descriptor
        names.update({name.iid: name.name for name in packet.interned_data.event_names})
        if packet.track_descriptor.HasField("thread"):
            tracks.add(packet.track_descriptor.uuid)
        if packet.HasField("track_event"):
            event = packet.track_event
            assert event.track_uuid in (counters if event.type == TrackEvent.TYPE_COUNTER else tracks)
            if (counter := counters.get(event.track_uuid)) and counter.parent_uuid:
                stacks.totals[counter.parent_uuid][counter.name] = event.double_counter_value
            elif counter:
                sockets.add(*counter.name.split(" ", 1), event.double_counter_value)
            elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
                stacks.enter(event.track_uuid, packet.timestamp, names[event.name_iid])
            elif event.type == TrackEvent.TYPE_SLICE_END:
                stacks.leave(event.track_uuid, packet.timestamp)
            flows.update(event.flow_ids)
            for flow in event.terminating_flow_ids:
                flows.remove(flow)
                ended += 1
    stacks.check(on_timeline())
    assert not flows and len(tracks) == len(PROFILE["threads"])
    return {"flows": ended, "sockets": sockets.summary()}


def read_nvtxt():
    stacks, first = Stacks(), None
    threads = {(thread["pid"], thread["tid"]) for thread in PROFILE["threads"]}
    lines = (FOLDER / "trace.nvtxt").read_text().split("\n")
    assert lines[0] == 'SetFileDisplayName, "neSmiK"'
    for line in (line for line in lines if line.startswith("Range")):
        verb, time, pid, tid, name = re.fullmatch(r'(\w+), (\d+), (\d+), (\d+)(?:, 0x\w{8}, "([^"]+)")?', line).groups()
        assert (int(pid), int(tid)) in threads
        first = first or int(time)
        if verb == "RangePush":
            stacks.enter(tid, int(time), name.removesuffix(" ~"))
        else:
            stacks.leave(tid, int(time))
    stacks.check(on_timeline(), lambda name: printable(name).replace('"', "'"), counters=[])
    return {"first": first}


READERS = {
    "otf2": ("traces.otf2", read_otf2),
    "cube": ("profile.cubex", read_cube),
    "paraver": ("trace.pcf", read_paraver),
    "perfetto": ("trace.pftrace", read_perfetto),
    "nvtxt": ("trace.nvtxt", read_nvtxt),
}
print(json.dumps({name: read() for name, (file, read) in READERS.items() if (FOLDER / file).exists()}))
