"""`python -m paddle.distributed.launch_ps`: starts a rank for each worker, and no servers."""

import sys
from argparse import REMAINDER, ArgumentParser

from refluid.compat.distributed import launch


def main() -> None:
    """Hand over to the launcher of ranks."""
    parser = ArgumentParser("python -m paddle.distributed.launch_ps", description=__doc__)
    option = parser.add_argument
    option("--worker_num", default="2", help="how many ranks to start on this machine")
    for name in ("--server_num", "--endpoints", "--start_port", "--print_config", "--log_dir"):
        option(name, help="has no effect")
    option("training_script")
    option("training_script_args", nargs=REMAINDER)
    options = parser.parse_args()
    script = [options.training_script, *options.training_script_args]
    sys.argv[1:] = ["--nproc_per_node", options.worker_num, *script]
    launch.main()


if __name__ == "__main__":
    main()
