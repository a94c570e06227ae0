! Logs its messages as messages.c does, through the binding that BINDING chooses.
#if BINDING == 8
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
program messages
#if BINDING == 8
  use mpi_f08
#elif BINDING == 90
  use mpi
#endif
  implicit none
#if BINDING == 77
  include 'mpif.h'
#endif
  HANDLE(MPI_Comm) :: backwards
  HANDLE(MPI_Datatype) :: triple
  HANDLE(MPI_Request) :: requests(2)
  integer :: rank, next, previous, round, error, out(99) = 0, in(99)
  character(16) :: text

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  next = mod(rank + 1, 4)
  previous = mod(rank + 3, 4)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, backwards, error)
  call MPI_Type_contiguous(3, MPI_INTEGER, triple, error)
  call MPI_Type_commit(triple, error)
  call get_environment_variable('GATED', text)
  if (text /= '') call execute_command_line('printf x >>start.ready; until test -e start; do sleep 0.01; done')
  write (text, '(i1,a)') rank, '.log'
  open (10, file=text)
  do round = 1, 3
    call MPI_Irecv(in, 99, MPI_INTEGER, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, requests(1), error)
    call MPI_Isend(out, round, MPI_INTEGER, next, 1, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
    write (10, '(a,5(1x,i0),a)') 'message', round, rank, next, 1, 4 * round, ' world'
    call MPI_Sendrecv(out, 2, triple, 3 - next, 2, in, 2, triple, 3 - previous, 2, backwards, MPI_STATUS_IGNORE, error)
    write (10, '(a,5(1x,i0),a)') 'message', round, rank, next, 2, 24, ' backwards'
  end do
  close (10)
  call MPI_Finalize(error)
end program
