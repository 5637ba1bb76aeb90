"""How long `gpupolicy ps` takes while a job is being paused or resumed, against while it sits still."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMMAND = Path(__file__).resolve().parents[1] / "build/bin/gpupolicy"
STILL_SECONDS = 2

# It calls each function of gpupolicy that it is sent the name of.
JOB = """
import sys, gpupolicy
data = gpupolicy.EvictableBuffer(int(sys.argv[1]) << 30)
print(flush=True)
for name in sys.stdin:
    getattr(gpupolicy, name.strip())()
    print(flush=True)
"""


def time_ps(env: dict[str, str]) -> float:
    began = time.perf_counter()
    listed = json.loads(subprocess.check_output([COMMAND, "ps", "--json"], env=env))
    seconds = time.perf_counter() - began
    if not listed["pools"][0].get("devices"):
        raise RuntimeError(f"the pool did not answer: {listed}")
    return seconds


def measure(gib: int, rounds: int, interval: float, env: dict[str, str]) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"still": [], "pause": [], "resume": []}
    job = subprocess.Popen(
        [sys.executable, "-c", JOB, str(gib)], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    assert job.stdin and job.stdout
    with job, ThreadPoolExecutor() as background:
        job.stdout.readline()
        for phase in list(times) * rounds:
            if phase == "still":
                done = background.submit(time.sleep, STILL_SECONDS).done
            else:
                print(phase, file=job.stdin, flush=True)
                done = background.submit(job.stdout.readline).done
            while not done():
                times[phase].append(time_ps(env))
                time.sleep(interval)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, default=8, help="the job's live data")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--interval", type=float, default=0.2, help="seconds between two calls")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as sockets:
        env = os.environ | {"GPUPOLICY_CONTROL_DIR": sockets}
        times = measure(options.gib, options.rounds, options.interval, env)
    usual = statistics.median(times["still"])
    for phase, samples in times.items():
        median = statistics.median(samples)
        print(
            f"{phase:7} {len(samples):4} calls: median {median * 1e3:.1f} ms, "
            f"longest {max(samples) * 1e3:.1f} ms, median over still {median / usual:.2f}"
        )


if __name__ == "__main__":
    main()
