"""The entry point of a worker process."""

import sys

from ubench_tasks.web.workers.process import PERSISTENT_FLAG, serve_tasks

if __name__ == "__main__":
    is_persistent = PERSISTENT_FLAG in sys.argv
    del sys.argv[1:]  # The user's code may parse the command line.
    serve_tasks(is_persistent=is_persistent)
