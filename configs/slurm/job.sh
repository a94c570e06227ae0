#!/bin/bash
#SBATCH --nodes=2
#SBATCH --time=00:30:00
# Traces one step on all its nodes. Each needs a way to privilege that asks for no password: see docs/security.md.
nesmik-trace -f 'Solver::*' -b TALP,Paraver,HTML -o "trace-$SLURM_JOB_ID" -- srun ./app
