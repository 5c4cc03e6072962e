"""New processes that need not spend seconds on importing transformers.

They are forks of one that has run no model, since PyTorch's threads can fail to start otherwise.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["kvkeep.transformers", "peft", "pytest"])


def in_new_processes(function, *arguments):
    """Calls the function with each tuple at the same time, and returns the results."""
    with ProcessPoolExecutor(len(arguments), _CONTEXT, torch.set_num_threads, (1,)) as pool:
        return [each.result() for each in [pool.submit(function, *x) for x in arguments]]
