//! The tool as users run it, on real programs and the real kernel. These tests need root.

mod harness;

mod annotations;
mod attach;
mod budget;
mod control;
mod counters;
mod damage;
mod errors;
mod failure;
mod finding;
mod flow;
mod graphs;
mod install;
mod merging;
mod mess;
mod messages;
mod mpi;
mod node;
mod old_kernel;
mod openmp;
mod privilege;
mod report;
mod slurm;
mod sockets;
mod summaries;
mod symbols;
mod timelines;
