import gc
import os

import fsspec
from hypothesis import settings

# The tests compare exact results, which only the CPU guarantees.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # the models are tiny, and each core runs its own test
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
gc.set_threshold(100_000)  # as in the commands

fsspec.register_implementation("ram", "tests.ram_file_system.RamFileSystem")

settings.register_profile("seeded_and_quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded_and_quick")
