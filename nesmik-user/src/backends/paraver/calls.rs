//! How Extrae shows each MPI call.

use crate::apis::mpi::{Action, Signature};

/// The calls in the order of their values, which count from 1.
const VALUES: &str = "\
    Send Recv Isend Irecv Wait Waitall Bcast Barrier Reduce Allreduce Alltoall Alltoallv Gather Gatherv Scatter \
    Scatterv Allgather Allgatherv Comm_rank Comm_size Comm_create Comm_dup Comm_split Comm_group Comm_free \
    Comm_remote_group Comm_remote_size Comm_test_inter Comm_compare Scan Init Finalize Bsend Ssend Rsend Ibsend \
    Issend Irsend Test Cancel Sendrecv Sendrecv_replace Cart_create Cart_shift Cart_coords Cart_get Cart_map \
    Cart_rank Cart_sub Cartdim_get Dims_create Graph_get Graph_map Graph_create Graph_neighbors Graphdims_get \
    Graph_neighbors_count Topo_test Waitany Waitsome Probe Iprobe Win_create Win_free Put Get Accumulate Win_fence \
    Win_complete Win_start Win_post Win_wait Win_test Win_lock Win_unlock Pack Unpack Op_create Op_free \
    Reduce_scatter Attr_delete Attr_get Attr_put Group_difference Group_excl Group_free Group_incl \
    Group_intersection Group_rank Group_range_excl Group_range_incl Group_size Group_translate_ranks Group_union \
    Group_compare Intercomm_create Intercomm_merge Keyval_free Keyval_create Abort Error_class Errhandler_create \
    Errhandler_free Errhandler_get Error_string Errhandler_set Get_processor_name Initialized Wtick Wtime Address \
    Bsend_init Buffer_attach Buffer_detach Request_free Recv_init Send_init Get_count Get_elements Pack_size \
    Rsend_init Ssend_init Start Startall Testall Testany Test_cancelled Testsome Type_commit Type_contiguous \
    Type_extent Type_free Type_hindexed Type_hvector Type_indexed Type_lb Type_size Type_struct Type_ub Type_vector \
    File_open File_close File_read File_read_all File_write File_write_all File_read_at File_read_at_all \
    File_write_at File_write_at_all Comm_spawn Comm_spawn_multiple Request_get_status Ireduce Iallreduce Ibarrier \
    Ibcast Ialltoall Ialltoallv Iallgather Iallgatherv Igather Igatherv Iscatter Iscatterv Ireduce_scatter Iscan \
    Reduce_scatter_block Ireduce_scatter_block Alltoallw Ialltoallw Get_accumulate Dist_graph_create \
    Neighbor_allgather Ineighbor_allgather Neighbor_allgatherv Ineighbor_allgatherv Neighbor_alltoall \
    Ineighbor_alltoall Neighbor_alltoallv Ineighbor_alltoallv Neighbor_alltoallw Ineighbor_alltoallw Fetch_and_op \
    Compare_and_swap Win_flush Win_flush_all Win_flush_local Win_flush_local_all Mprobe Improbe Mrecv Imrecv \
    Comm_split_type File_write_all_begin File_write_all_end File_read_all_begin File_read_all_end \
    File_write_at_all_begin File_write_at_all_end File_read_at_all_begin File_read_at_all_end File_read_ordered \
    File_read_ordered_begin File_read_ordered_end File_read_shared File_write_ordered File_write_ordered_begin \
    File_write_ordered_end File_write_shared Comm_dup_with_info Dist_graph_create_adjacent Comm_create_group Exscan \
    Iexscan";

pub const POINT_TO_POINT: u32 = 50_000_001;
pub const COLLECTIVE: u32 = 50_000_002;
pub const OTHER: u32 = 50_000_003;
pub const ONE_SIDED: u32 = 50_000_004;
pub const IO: u32 = 50_000_005;

/// The types and states of the calls that are neither collectives nor about windows or files.
const CLASSES: &[(u32, u8, &str)] = &[
    (POINT_TO_POINT, 3, "Recv Mrecv"),
    (POINT_TO_POINT, 4, "Send Bsend Ssend Rsend"),
    (POINT_TO_POINT, 6, "Probe Iprobe Mprobe Improbe"),
    (POINT_TO_POINT, 8, "Wait Waitall Waitany Waitsome"),
    (POINT_TO_POINT, 10, "Isend Ibsend Issend Irsend Send_init Bsend_init Ssend_init Rsend_init"),
    (POINT_TO_POINT, 11, "Irecv Imrecv Recv_init"),
    (POINT_TO_POINT, 15, "Cancel"),
    (POINT_TO_POINT, 16, "Sendrecv Sendrecv_replace Isendrecv Isendrecv_replace"),
    (OTHER, 8, "Test Testall Testany Testsome Request_free"),
    (ONE_SIDED, 8, "Win_wait"),
    (ONE_SIDED, 17, "Win_fence"),
];

/// What Extrae would call it. It has no large-count forms, and no `MPI_Init_thread`.
pub fn plain_name(name: &str) -> &str {
    name.strip_suffix("_c").or(name.strip_suffix("_thread").filter(|start| *start == "MPI_Init")).unwrap_or(name)
}

pub fn value(name: &str) -> Option<u64> {
    VALUES.split_whitespace().position(|own| Some(own) == name.strip_prefix("MPI_")).map(|index| index as u64 + 1)
}

pub fn last_value() -> u64 {
    VALUES.split_whitespace().count() as u64
}

pub fn type_and_state(name: &str) -> (u32, u8) {
    let call = name.trim_start_matches("MPI_");
    let listed = CLASSES.iter().find(|(.., names)| names.split(' ').any(|own| own == call));
    match (listed, Signature::of(name).map(|signature| signature.action)) {
        (Some(&(kind, state, _)), _) => (kind, state),
        _ if call.starts_with("File_") => (IO, 12),
        (_, Some(Action::Collective(_))) => (COLLECTIVE, 13),
        (_, Some(Action::Move(_))) => (ONE_SIDED, 17),
        _ => (if call.starts_with("Win_") { ONE_SIDED } else { OTHER }, 15),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_numbered_as_in_extrae() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/reference/data/paraver/mpi-calls.tsv");
        let Ok(table) = std::fs::read_to_string(path) else { return eprintln!("skipped: {path} is absent") };
        for row in table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
            let (kind, state) = type_and_state(row[0]);
            assert_eq!([kind.to_string(), value(row[0]).unwrap().to_string()], row[1..3], "{row:?}");
            assert!(row[3] == "-" || row[3] == state.to_string(), "{row:?}");
        }
    }
}
