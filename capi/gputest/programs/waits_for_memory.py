"""waits_for_memory.py run|install|sleep: asks for more than its limit of 1 GiB leaves, or only sleeps, until Ctrl-C."""

import signal
import sys
import time

import torch

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
if sys.argv[1] == "install":
    import gpupolicy

    gpupolicy.install(limit="1GiB", wait="5m")

kept = torch.ones(768 << 20, dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
tries = 0
try:
    print("ready", flush=True)
    while True:
        tries += 1
        try:
            if sys.argv[1] == "sleep":
                time.sleep(300)
            torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
        except RuntimeError:
            pass
except KeyboardInterrupt:
    print("interrupted in try", tries, flush=True)
