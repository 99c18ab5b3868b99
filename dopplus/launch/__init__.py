"""PBS and Slurm jobs, and the checks to run inside one."""
