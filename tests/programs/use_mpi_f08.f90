program reductions
  use mpi_f08
  implicit none
  integer :: step, error
  double precision :: mine = 1, total
  call MPI_Init(error)
  do step = 1, 100
    call MPI_Allreduce(mine, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  end do
  call MPI_Finalize(error)
end program
