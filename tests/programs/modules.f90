module Mesh
contains
  subroutine Refine(cells)
    integer :: cells
    cells = cells * 2
  end subroutine
end module

subroutine Smooth(cells)
  integer :: cells
  cells = cells + 1
end subroutine

program modules
  use Mesh
  integer :: cells = 1, step
  do step = 1, 4
    call Refine(cells)
  end do
  call Smooth(cells)
  print *, cells
end program
