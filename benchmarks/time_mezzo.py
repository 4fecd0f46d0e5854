"""`mezzo bench` with the arguments and output of time_pytorch.py: one JSON line for each row.

python time_mezzo.py lstm --modes fp32+capture fp16+capture bf16
"""

import argparse
import json

from mezzo.bench.modes import WORKLOADS, Mode
from mezzo.bench.plan import plan
from mezzo.bench.results import Results
from mezzo.bench.runner import Runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=WORKLOADS)
    parser.add_argument("--modes", nargs="+", default=["fp32", "fp16", "bf16"])
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    results = Results("", args.device, "", {}, small=args.device == "cpu")
    cases = [(name, "mezzo", Mode.parse(m, "mezzo")) for name in args.names for m in args.modes]
    list(Runner(results, plan(cases, results.device, results.small)).run())
    for row in results.rows:
        fields = {name: value for name, value in vars(row).items() if name != "ops"}
        print(json.dumps({"warmup_s": fields.pop("warm_up_s")} | fields))


if __name__ == "__main__":
    main()
