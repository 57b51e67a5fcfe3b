! Rank 0 has four times the work of the others.
program uneven
  use mpi
  implicit none
  integer :: rank, step, error
  double precision :: total = 1
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do step = 1, 75
    call relax(merge(0.02d0, 0.005d0, rank == 0))
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, error)
  end do
  call MPI_Finalize(error)
contains
  subroutine relax(seconds)
    double precision, intent(in) :: seconds
    double precision :: finish
    double precision, volatile :: x
    integer :: i
    finish = MPI_Wtime() + seconds
    do while (MPI_Wtime() < finish)
      do i = 1, 1000
        x = x * 0.5d0 + 1
      end do
    end do
  end subroutine
end program
