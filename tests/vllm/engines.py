"""Real vLLM engines, each in a fork of this process, which imports vLLM once and runs no model."""

import importlib
import json
import multiprocessing
import os
import signal
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from vllm import LLM, ModelRegistry, SamplingParams
from vllm.v1.worker import cpu_worker  # noqa: F401

import kvkeep.vllm


def kill_group(pid):
    """Also removes the shared memory that vLLM's processes would leave behind."""
    mapped = []
    with suppress(psutil.Error):
        for process in [leader := psutil.Process(pid), *leader.children(recursive=True)]:
            mapped += [x.path for x in process.memory_maps() if x.path.startswith("/dev/shm/psm_")]
    os.killpg(pid, signal.SIGKILL)
    for path in mapped:
        Path(path).unlink(missing_ok=True)


def in_child(function):
    """What the function returns. Its process is then killed, with any that it started."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            theirs.send((function(), None))
        except BaseException:
            theirs.send((None, traceback.format_exc()))
        finally:
            time.sleep(300)
            os._exit(1)
    theirs.close()
    try:
        assert ours.poll(300), "the child hangs"
        result, failure = ours.recv()
    finally:
        kill_group(pid)
        os.waitpid(pid, 0)
    if failure:
        raise RuntimeError(failure)
    return result


def transfer_config(store, **options):
    return {
        "kv_connector": "KvkeepConnector",
        "kv_connector_module_path": "kvkeep.vllm",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"store": str(store), **options},
    }


class Answer(NamedTuple):
    tokens: list
    log_probabilities: list
    cached: int


def assert_same(found, expected, tolerance=1e-3):
    for one, other in zip(found, expected, strict=True):
        assert one.tokens == other.tokens
        assert one.log_probabilities == pytest.approx(other.log_probabilities, abs=tolerance)


def _drain(_):
    from vllm.distributed.kv_transfer import get_kv_transfer_group

    get_kv_transfer_group()._worker._saver.submit(int).result()


class Engine:
    def __init__(self, model, store, options, settings):
        defaults = {
            "dtype": "float32",
            "enforce_eager": True,
            "kv_cache_memory_bytes": 64 << 20,
            "max_model_len": 2048,
            "max_num_batched_tokens": 512,
            "skip_tokenizer_init": True,
        }
        if store:
            defaults["kv_transfer_config"] = transfer_config(store, **options)
        self.llm = LLM(str(model), **defaults | settings)
        self.core = self.llm.llm_engine.engine_core.engine_core
        self.connector = self.core.scheduler.connector
        self.counts = Counter()
        make_stats = self.core.scheduler.make_stats

        def note(drafts=None, stats=None, *others, **named):
            self.counts.update(stats.data if stats else {})
            return make_stats(drafts, stats, *others, **named)

        self.core.scheduler.make_stats = note

    def ask(self, *prompts, count=8, lora=None, settle=True, **fields):
        """Runs the prompts as one batch."""
        sampling = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True, logprobs=0)
        inputs = [x if isinstance(x, dict) else {"prompt_token_ids": x} | fields for x in prompts]
        outputs = self.llm.generate(inputs, sampling, lora_request=lora, use_tqdm=False)
        if settle:
            self.settle()
        return [
            Answer(
                list(x.outputs[0].token_ids),
                [next(iter(step.values())).logprob for step in x.outputs[0].logprobs],
                x.num_cached_tokens,
            )
            for x in outputs
        ]

    def settle(self):
        """Waits for the saves and their counts."""
        while self.core.scheduler.has_requests():
            self.core.step()
        if self.connector:
            self.llm.collective_rpc(_drain)
            output = self.core.scheduler.schedule()
            self.core.scheduler.update_from_output(
                output, self.core.model_executor.execute_model(output)
            )

    def forget(self):
        """Empties vLLM's own cache."""
        assert self.llm.reset_prefix_cache()


def run(model, script, store=None, options=None, **settings):
    """What `script(engine)` returns in a new engine, which is then killed."""
    # Otherwise vLLM starts a process to look at each model's class.
    for name in json.loads((Path(model) / "config.json").read_text())["architectures"]:
        if hasattr(entry := ModelRegistry.models[name], "module_name"):
            module = importlib.import_module(entry.module_name)
            ModelRegistry.register_model(name, getattr(module, entry.class_name))
    return in_child(lambda: script(Engine(model, store, options or {}, settings)))


def sessions_in(store):
    with kvkeep.open(store, "inspect") as opened, opened.snapshot() as snapshot:
        assert opened.verify() == []
        return [snapshot[name] for name in snapshot]
