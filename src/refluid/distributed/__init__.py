"""Several processes as one job, over MPI."""
