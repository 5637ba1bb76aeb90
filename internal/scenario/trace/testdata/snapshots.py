"""Write small PyTorch snapshots, sound and broken, with Python's own pickler: snapshots.py FOLDER."""

import collections
import pickle
import pickletools
import sys
from pathlib import Path
from typing import Any

Dict = dict[str, Any]

STACK = [
    {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"},
    {"filename": "/venv/lib/python3.11/site-packages/torch/nn/functional.py", "line": 12, "name": "relu"},
    {"filename": "/home/me/model.py", "line": 34, "name": "forward"},
    {"filename": "/home/me/train.py", "line": 56, "name": "<module>"},
]
BACKWARD = [STACK[0], {"filename": "??", "line": 0, "name": "torch::autograd::MmBackward0::apply(variable_list&&)"}]
HIGH = 0x7F0000000000


def event(action: str, addr: int, size: object, **more: object) -> Dict:
    return {"action": action, "addr": HIGH + addr, "size": size, "stream": 0, **more}


def segment(addr: int, size: int, *blocks: Dict, device: int = 0) -> Dict:
    return {"device": device, "address": HIGH + addr, "total_size": size, "stream": 0, "blocks": list(blocks)}


def block(addr: int, size: int, state: str = "active_allocated") -> Dict:
    return {"address": HIGH + addr, "size": 512, "requested_size": size, "state": state, "frames": STACK}


def history(*events: Dict) -> Dict:
    return {"segments": [], "device_traces": [list(events)]}


MID_RUN = {
    "segments": [segment(0, 8192, block(0, 100), block(512, 7, "inactive"), block(1024, 300, "active_pending_free"))],
    "device_traces": [
        [
            event("free_requested", 4096, 50, time_us=1_000_000),
            event("alloc", 512, 200, time_us=1_000_250, frames=STACK, stream=987654321),
            event("free_completed", 4096, 50, time_us=1_000_250),
            event("segment_map", 4096, 4096, time_us=1_000_200),
            event("alloc", 1024, 300, time_us=1_001_250, frames=BACKWARD),
            {"action": "oom", "size": 1 << 40, "stream": 0, "device_free": 77, "frames": []},
            event("segment_unmap", 4096, 1024),
            event("free_completed", 512, 200, stream=987654321),
            event("an_action_of_the_future", 0, 0, pool_id=(0, 1), flags=[1.5, None]),
        ]
    ],
    "allocator_settings": {"max_split_size": -1, "expandable_segments": True, "roundup": {"1": 0}},
    "external_annotations": [{"stage": "START", "name": "step", "device": -1, "time_us": 5}],
}
OLD_BLOCKS = [
    {"size": 512, "state": "active_allocated", "history": [{"addr": HIGH, "real_size": 100, "frames": STACK}]},
    {"size": 1024, "state": "inactive"},
    {"size": 512, "state": "active_allocated"},
]
SNAPSHOTS: dict[str, object] = {
    "segments-alone": [segment(0, 2048, *OLD_BLOCKS)],
    "old-history": {
        "segments": [segment(0, 2048, *OLD_BLOCKS)],
        "device_traces": [[event("alloc", 1536, 500), event("alloc", 512, 9), event("free", 512, 9)]],
    },
    "two-devices": {
        "segments": [segment(0, 512, block(0, 11)), segment(512, 512, block(512, 22), device=2)],
        "device_traces": [[], [], [event("alloc", 512, 22)]],
    },
    "lost-free": history(event("alloc", 0, 10), event("alloc", 0, 20)),
    "requests-only": history(event("alloc", 0, 10), event("free_requested", 0, 10)),
    "still-pending": {
        "segments": [segment(0, 512, block(0, 10, "active_pending_free"))],
        "device_traces": [[event("alloc", 0, 10), event("free_requested", 0, 10)]],
    },
    "flat-traces": {"segments": [segment(0, 512, block(0, 10))], "device_traces": [event("alloc", 0, 10)]},
    "traces-by-device": {"segments": [segment(0, 512, block(0, 10))], "device_traces": {0: [event("alloc", 0, 10)]}},
    "segments-as-text": {"segments": "none", "device_traces": [[event("alloc", 0, 10)]]},
    "empty": history(),
    "not-a-snapshot": {"weights": [1, 2, 3]},
    "class": collections.OrderedDict(segments=[]),
    "negative-size": history(event("alloc", 0, -5)),
    "size-past-64-bits": history(event("alloc", 0, 1), event("alloc", 512, 1 << 70)),
    "size-past-any-card": history(event("alloc", 0, (1 << 64) - 1)),
    "size-as-text": history(event("alloc", 0, "12")),
    "no-address": history({"action": "alloc", "size": 1}),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for protocol in range(6):
        (folder / f"protocol-{protocol}").write_bytes(pickle.dumps(MID_RUN, protocol))
    (folder / "optimized").write_bytes(pickletools.optimize(pickle.dumps(MID_RUN, 2)))
    (folder / "class-protocol-0").write_bytes(pickle.dumps(SNAPSHOTS["class"], 0))
    for name, snapshot in SNAPSHOTS.items():
        (folder / name).write_bytes(pickle.dumps(snapshot, 4))
