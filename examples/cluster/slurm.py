"""A study on a SLURM cluster, with dask-jobqueue: `python slurm.py plan.toml FOLDER`.

Workers retire a little before their time limit, so that each leaves a checkpoint for the next.
"""

import subprocess
import sys

if __name__ == "__main__":
    from dask_jobqueue import SLURMCluster

    plan, folder = sys.argv[1:]
    with SLURMCluster(
        cores=1,
        processes=1,
        memory="16GB",
        walltime="02:00:00",
        job_extra_directives=["--gres=gpu:1"],
        worker_extra_args=["--lifetime", "110m", "--lifetime-stagger", "4m"],
    ) as cluster:
        cluster.adapt(minimum_jobs=8, maximum_jobs=8)  # scale() would not replace expired jobs.
        flags = ["--out", folder, "--block", "20", "--scheduler", cluster.scheduler_address]
        subprocess.run(["ecppo", "study", plan, *flags], check=True)
