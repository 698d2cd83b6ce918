"""Time the first ADMM iterations of homomorphepy's lymphoma example; print JSON.

Runs in homomorphepy's own environment, started by `lymphoma.py`.
"""

import json
import sys
import time

from homomorphepy.examples import cox_lasso


class TimedEnough(Exception):
    pass


def main(iterations: int) -> None:
    run_admm = cox_lasso.run_admm
    stamps = []

    def only_encrypted(problems, average):
        if average is cox_lasso.plain_consensus:
            return None, []

        def stamped(*vectors):
            total = average(*vectors)
            stamps.append(time.perf_counter())
            # The first iteration also compiles the problems, so it only starts the clock.
            if len(stamps) > iterations:
                raise TimedEnough
            return total

        return run_admm(problems, stamped)

    cox_lasso.run_admm = only_encrypted
    try:
        cox_lasso.run()
    except TimedEnough:
        print(json.dumps({"seconds_per_iteration": (stamps[-1] - stamps[0]) / iterations}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
