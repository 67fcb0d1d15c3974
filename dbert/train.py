"""The DeepSpeed entry point:

deepspeed dbert/train.py --ds_config ds_configs/zero2.json --recipe weibo --data URL --out URL

Read `training/run.py` next, for how a run starts, and then `training/loop.py`.
"""

import sys

from dbert.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
