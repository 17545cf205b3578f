"""`python -m paddle.distributed.launch`: takes Fluid's options, and hands over to `mpiexec`."""

import os
import shutil
import sys
import sysconfig
from argparse import REMAINDER, ArgumentParser, Namespace


def parse(arguments: list[str]) -> Namespace:
    """The options, the script and its arguments."""
    parser = ArgumentParser(
        "python -m paddle.distributed.launch", description="Run a script on several MPI ranks."
    )
    option = parser.add_argument
    option("--nproc_per_node", type=int, help="ranks on each machine (default: one for each GPU)")
    option("--selected_gpus", default=os.environ.get("CUDA_VISIBLE_DEVICES", ""), help="as 0,1")
    option("--cluster_node_ips", default="", help="the machines, with commas between")
    option("--node_ip", help="this machine; the first of them starts the ranks of all")
    option("--log_dir", help="write what rank N prints to LOG_DIR/workerlog.N (MPICH only)")
    for name in ("--started_port", "--print_config", "--log_level"):
        option(name, help="has no effect")
    option("--use_paddlecloud", action="store_true", help="has no effect")
    option("training_script")
    option("training_script_args", nargs=REMAINDER)
    options = parser.parse_args(arguments)
    if options.nproc_per_node is not None and options.nproc_per_node < 1:
        parser.error(f"--nproc_per_node is {options.nproc_per_node}, but must be positive")
    if ":" in [options.training_script, *options.training_script_args]:
        parser.error("mpiexec takes a lone ':' for the start of another program; write --name=:")
    return options


def mpiexec_arguments(options: Namespace) -> list[str]:
    """What follows `mpiexec` on its command line."""
    each = options.nproc_per_node or len(_listed(options.selected_gpus)) or 1
    hosts = _listed(options.cluster_node_ips)
    arguments = ["-n", str(each * max(len(hosts), 1))]
    if len(hosts) > 1:
        arguments += ["-host", ",".join(f"{host}:{each}" for host in hosts)]
    if options.log_dir:
        folder = os.path.abspath(options.log_dir).replace("%", "%%")
        arguments += ["-outfile-pattern", os.path.join(folder, "workerlog.%r")]
    script = [options.training_script, *options.training_script_args]
    return [*arguments, sys.executable, "-u", "-m", "refluid", "run", "--", *script]


def main() -> None:
    """Become `mpiexec`, whose exit status is then the job's."""
    options = parse(sys.argv[1:])
    hosts = _listed(options.cluster_node_ips)
    if options.node_ip in hosts[1:]:
        print(f"nothing to do here: the launcher on {hosts[0]} starts this machine's ranks")
        return
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if (mpiexec := shutil.which("mpiexec", path=folders)) is None:
        sys.exit('there is no mpiexec to start the ranks: pip install "refluid[mpi]" mpich')
    if options.log_dir:
        os.makedirs(options.log_dir, exist_ok=True)
    if options.selected_gpus:  # each rank's dev_id then counts among these
        os.environ["CUDA_VISIBLE_DEVICES"] = options.selected_gpus
    os.execv(mpiexec, [mpiexec, *mpiexec_arguments(options)])


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


if __name__ == "__main__":
    main()
