! Rank 0 writes numbers as text for about 1.5 s, while the others wait.
program writes_text
  use mpi
  implicit none
  integer :: rank, step, i, error
  double precision :: finish
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (rank == 0) open (10, file='writes_text.txt')
  do step = 1, 50
    finish = MPI_Wtime() + 0.03d0
    do while (MPI_Wtime() < finish .and. rank == 0)
      write (10, '(10es20.12)') (finish / i, i = 1, 100)
    end do
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end do
  call MPI_Finalize(error)
end program
