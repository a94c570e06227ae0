// Stand-ins for the annotation libraries, with their real symbols and parameters, and a program that uses them all.
#include <string>
#include <string_view>
#include <thread>

#include "own.h"

volatile long sink;
#define STUB { sink += __LINE__; }

namespace nesmik {
TRACED void region_start(std::string_view) STUB
TRACED void region_stop(std::string_view) STUB
}
namespace Kokkos::Tools {
TRACED void pushRegion(const std::string &) STUB
TRACED void popRegion() STUB
}
namespace cali {
struct Function {
    TRACED Function(const char *) STUB
    TRACED ~Function() STUB
};
}
struct Monitor { const char *name; };
struct Attributes { char before[32]; int kind; const char *message; };

extern "C" {
TRACED void nesmik_region_start(const char *name) { nesmik::region_start(name); }
TRACED void nesmik_region_stop(const char *name) { nesmik::region_stop(name); }
TRACED void DLB_MonitoringRegionStart(Monitor *) STUB
TRACED void DLB_MonitoringRegionStop(Monitor *) STUB
TRACED void cali_begin_region(const char *) STUB
TRACED void cali_end_region(const char *) STUB
TRACED void likwid_markerStartRegion(const char *) STUB
TRACED void likwid_markerStopRegion(const char *) STUB
TRACED void SCOREP_User_RegionByNameBegin(const char *, int, const char *, int) STUB
TRACED void SCOREP_User_RegionByNameEnd(const char *) STUB
TRACED void SCOREP_User_RegionBegin(void *, void *, void *, const char *, int, const char *, int) STUB
TRACED void SCOREP_User_RegionEnd(void *) STUB
TRACED void MERIC_MeasureStart(const char *) STUB
TRACED void MERIC_MeasureStop() STUB
TRACED void roctxRangePushA(const char *) STUB
TRACED void roctxRangePop() STUB
TRACED void nvtxRangePushEx(const Attributes *) STUB
TRACED void nvtxRangePop() STUB
TRACED long nvtxRangeStartA(const char *) { return ++sink; }
TRACED void nvtxRangeEnd(long) STUB
TRACED void timer_on(int, const char *) STUB
TRACED void timer_off() STUB
TRACED void t_throw() { throw 1; }
TRACED void t_leaf() STUB
}

static void all_interfaces() {
    nesmik_region_start("nesmik-c"), nesmik_region_stop("nesmik-c");
    nesmik::region_start({"nesmik-view, and more", 11}), nesmik::region_stop("nesmik-view");
    Monitor monitor{"dlb"};
    DLB_MonitoringRegionStart(&monitor), DLB_MonitoringRegionStop(&monitor);
    cali_begin_region("caliper"), cali_end_region("caliper");
    { cali::Function scope("caliper-scope"); }
    Kokkos::Tools::pushRegion("kokkos"), Kokkos::Tools::popRegion();
    likwid_markerStartRegion("likwid"), likwid_markerStopRegion("likwid");
    SCOREP_User_RegionByNameBegin("scorep", 0, "", 0), SCOREP_User_RegionByNameEnd("scorep");
    SCOREP_User_RegionBegin(0, 0, 0, "scorep-handle", 0, "", 0), SCOREP_User_RegionEnd(0);
    MERIC_MeasureStart("meric"), MERIC_MeasureStop();
    roctxRangePushA("roctx"), t_leaf(), roctxRangePop();
    Attributes attributes{{}, 1, "nvtx"};
    nvtxRangePushEx(&attributes), nvtxRangePop();
    std::thread(nvtxRangeEnd, nvtxRangeStartA("nvtx-range")).join();
    timer_on(0, "own"), timer_off();
}

static void region(const char *name) { nesmik_region_start(name), nesmik_region_stop(name); }

static void oddities(const char *name_on_disk) {
    nesmik_region_start("first"), usleep(20000), nesmik_region_start("second"), usleep(20000);
    nesmik_region_stop("first"), usleep(20000), nesmik_region_stop("second");
    nesmik_region_stop("stray");
    region("shared"), std::thread(region, "shared").join();
    try { t_throw(); } catch (int) {}
    // Their hashes are the same.
    region("8yn0iYCKYHlIj4-BwPqk"), region("GReLUrM4wMqfg9yzV3KQ"), region("GReLUrM4wMqfg9yzV3KQ");
    region("\"quoted\" <b>&\nGröße");
    // On a page that has never been touched.
    const char *name = (const char *)mmap(0, 4096, PROT_READ, MAP_PRIVATE, open(name_on_disk, O_RDONLY), 0);
    likwid_markerStartRegion(name), likwid_markerStopRegion(name);
    nesmik_region_start("endless");
}

int main(int count, char **arguments) {
    gate("start");
    if (count > 1) return oddities(arguments[1]), 0;
    for (int round = 0; round < 10; round++) all_interfaces();
}
