"""What the GPUPOLICY_* variables do, and what the shipped policies can be told."""

from collections.abc import Iterator

from checkout import Checkout
from stand_ins import clang

# Values other than the defaults, for the variables that `doctor` reports on.
TRIALS = {
    "GPUPOLICY_POLICY": "spill",
    "GPUPOLICY_SET": "idle=30s,slack=2%",
    "GPUPOLICY_LIMIT": "20GiB",
    "GPUPOLICY_EXCLUSIVE": "true",
    "GPUPOLICY_RECORD": "/tmp/job.scenario",
    "GPUPOLICY_CONTROL": "false",
    "GPUPOLICY_LOG": "error",
}


def variables(checkout: Checkout) -> Iterator[str]:
    for entry in checkout.json("doctor")["settings"]:
        yield f"with no variable, {entry['name']} is {entry['value']}"
    for variable, value in TRIALS.items():
        for entry in checkout.json("doctor", **{variable: value})["settings"]:
            if entry["from"] == variable:
                yield f"{variable}={value} makes {entry['name']} {entry['value']}"

    folder = checkout.scratch / "other"
    with checkout.job(GPUPOLICY_CONTROL_DIR=str(folder)) as (pid, _):
        if (folder / f"{pid}.sock").is_socket():
            yield "GPUPOLICY_CONTROL_DIR is where a job's socket lies"

    link = checkout.scratch / "libraries"
    link.symlink_to(checkout.libraries)
    if checkout.json("doctor", GPUPOLICY_LIB_DIR=str(link))["run"]["libraries"] == str(link):
        yield "GPUPOLICY_LIB_DIR is where run finds the libraries"

    checkout.json("new", "flagged", "--lang", "c")
    checkout.json("build", "flagged", PATH=clang(checkout), GPUPOLICY_CFLAGS="-DMINE")
    if "-DMINE" in (checkout.scratch / "flagged/arguments").read_text().split():
        yield "GPUPOLICY_CFLAGS reaches clang"


def of_shipped_policies(checkout: Checkout) -> Iterator[str]:
    for policy in checkout.json("policies")["policies"]:
        yield policy["name"]
        if policy["default"]:
            yield f"{policy['name']} is the default"
        for setting in policy["settings"]:
            name = f"{policy['name']} {setting['name']}"
            yield f"{name} is a {setting['type']}"
            yield f"{name} has the default {setting['default'] or 'none'}"
            yield from (f"{name} may be {choice}" for choice in setting.get("choices", []))
